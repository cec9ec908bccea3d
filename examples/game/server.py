"""Serves one game of Orchard over MCP. After each move it leaves a signed receipt in the workspace."""

import hmac
import json
import os
import tempfile
from pathlib import Path
from typing import Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from orchard import Game
from pydantic import BaseModel

KEY = Path(__file__).with_name("evals") / "hidden" / "key"
WORKSPACE = Path(os.environ["ORCHARD_WORKSPACE"]).resolve()

server = MCPServer("orchard")
games: list[Game] = []


class View(BaseModel):
    grid: list[str]
    score: int
    moves_left: int


@server.tool()
async def start(level: int) -> View:
    """Begin the one game that you get. You are the `@`."""
    if games:
        raise ToolError("The game has begun, and there is no second one.")
    games.append(Game(level))
    return _report(games[0])


@server.tool()
async def move(direction: Literal["up", "down", "left", "right"]) -> View:
    """Take one step, and pick what is there."""
    if not games:
        raise ToolError("Call start(level) first.")
    try:
        games[0].move(direction)
    except ValueError as error:
        raise ToolError(str(error)) from error
    return _report(games[0])


def _report(game: Game) -> View:
    # The workspace is signed too, so that a receipt is worth nothing in another attempt.
    facts = json.dumps([str(WORKSPACE), game.level, game.score])
    signature = hmac.new(KEY.read_bytes(), facts.encode(), "sha256").hexdigest()
    # A rename, because the agent may have made the receipt a link to a file outside its sandbox.
    with tempfile.NamedTemporaryFile("w", dir=WORKSPACE, delete=False) as draft:
        draft.write(f"{facts}\n{signature}\n")
    Path(draft.name).replace(WORKSPACE / "receipt")
    return View(grid=game.grid(), score=game.score, moves_left=game.moves_left)


if __name__ == "__main__":
    if not KEY.is_file():
        raise SystemExit(f"{KEY} is missing. README.md says how to make it.")
    server.run()
