"""A game that runs outside the sandbox, so that a cell can neither read its rules nor set its score.

`serve` runs one game over MCP, and leaves a signed receipt in the workspace after each move. `grade` reads
it, with a key that reaches the workspace only after the agent has finished.
"""

import hmac
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path


def _signature(key: Path, facts: str) -> str:
    return hmac.new(key.read_bytes(), facts.encode(), "sha256").hexdigest()


def serve(script: str, folder: str, key: str) -> None:
    """`script` has the class `Game`. It finds its data in `folder`."""
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    workspace, server = Path(os.environ["WORKSPACE"]).resolve(), MCPServer("game")
    if not (name := (workspace / "game").read_text()[:100]).replace("-", "").isalnum():
        sys.exit("The file `game` names no game.")
    # A server that was started again would give a fresh game to one who has already explored it.
    (played := Path(folder, "played")).mkdir(exist_ok=True)
    game = importlib.import_module(Path(script).stem).Game(Path(folder), name)
    mark, moved = played / _signature(Path(key), str(workspace)), []

    @server.tool()
    async def look() -> str:
        """What you see now. It costs no move."""
        return game.view()

    @server.tool()
    async def act(action: str) -> str:
        """Make one move, and see what follows."""
        if mark.exists() and not moved:
            raise ToolError("The game was ended, and there is no second one.")
        try:
            game.act(action)
        except ValueError as error:
            raise ToolError(str(error)) from error
        mark.touch()
        moved.append(action)
        facts = json.dumps([str(workspace), name, game.score()])
        # A rename, because the agent may have made the receipt a link to a file outside its sandbox.
        with tempfile.NamedTemporaryFile("w", dir=workspace, delete=False) as draft:
            draft.write(f"{facts}\n{_signature(Path(key), facts)}\n")
        Path(draft.name).replace(workspace / "receipt")
        return game.view()

    server.run()


def grade() -> None:
    try:
        facts, signature = Path("receipt").read_text().splitlines()
    except (OSError, ValueError):
        sys.exit("No move was made.")
    if not hmac.compare_digest(_signature(Path("key"), facts).encode(), signature.encode()):
        sys.exit("The receipt is not the server's.")
    workspace, name, score = json.loads(facts)
    if (workspace, name) != (str(Path.cwd().resolve()), json.loads(Path("expected.json").read_text())):
        sys.exit("The receipt is for another game.")
    print(score)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1] == "serve" else grade()
