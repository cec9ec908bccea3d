"""The MCP servers that a tree of runs uses: their settings, their connections and their results."""
