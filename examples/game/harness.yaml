format: 1
mcp:
  orchard:
    command: "${ORCHARD_PYTHON:-python3}" # any Python that has the `mcp` package
    args: [server.py]
    env: {ORCHARD_WORKSPACE: "${HARNESS_WORKSPACE}"}
    default: allow
rules:
  - An entry says how the game works or how to play it. It never holds the moves or the map of one level.
