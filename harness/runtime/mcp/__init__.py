"""The MCP servers that a family of runs uses: their settings, their connections and their results."""
