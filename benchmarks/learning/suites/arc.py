"""ARC-AGI-3, played offline and scored by `arc-agi`'s own scorecard, from 0 to 100.

The package ships no games. ARC_GAMES is the absolute path of a folder of them. By default they are
the community's, from theredbluepill/arc-interactive, on which a score is not comparable with an
official one.
"""

import json
import logging
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import arc_agi
from arcengine import GameAction

_COMMUNITY = "https://github.com/theredbluepill/arc-interactive"
_COMMIT = "b6cbf21a36f029882b72c702bbbfd45455ce330d"  # Its games are code, and run on this machine.
_MOVES = 400
_TASK = """\
Play game {name}, whose rules you must find out. Finish its levels in as few moves as you can. \
`await mcp.game.look()` returns the state, the actions, and the screen as 64 rows of hexadecimal colours. \
`await mcp.game.act("ACTION1")` makes a move and returns the same. "ACTION6 X Y" clicks, and "RESET" \
starts a level again. You have {moves} moves. `mcp` needs no import."""
# The scripted player knows no game, and only presses keys.
_PRESS = """\
import contextlib, random
keys = random.Random(0)
for _ in range(300):
    with contextlib.suppress(Exception):
        if "GAME_OVER" in await mcp.game.act(f"ACTION{keys.randint(1, 4)}"):
            await mcp.game.act("RESET")
"""


def _arcade(games: Path) -> arc_agi.Arcade:
    logging.disable()  # The library logs to standard output, which carries our own messages.
    return arc_agi.Arcade(operation_mode=arc_agi.OperationMode.OFFLINE, environments_dir=str(games))


class Game:
    def __init__(self, folder: Path, name: str) -> None:
        self._arcade, self._moves = _arcade(folder / "games" / name), 0
        self._game = self._arcade.make(name)
        self._frame = self._game.observation_space

    def view(self) -> str:
        frame = self._frame
        actions = ", ".join(f"ACTION{number}" for number in frame.available_actions)
        rows = ["".join(f"{colour:x}" for colour in row) for screen in frame.frame[-1:] for row in screen]
        levels = f"{frame.levels_completed} of {frame.win_levels} levels"
        return "\n".join([f"{frame.state.name}, {levels}. Actions: {actions}", *rows])

    def act(self, action: str) -> None:
        name, *place = action.split() or [""]
        if self._moves >= _MOVES:
            raise ValueError("The game is over.")
        if name not in GameAction.__members__ or len(place) != 2 * (name == "ACTION6"):
            raise ValueError('Give "RESET", "ACTION1" to "ACTION7", or "ACTION6 X Y".')
        data = dict(zip("xy", map(int, place), strict=False))
        self._frame = self._game.step(GameAction[name], data) or self._frame
        self._moves += 1

    def score(self) -> float:
        return self._arcade.get_scorecard().score


def _source() -> Path:
    if given := os.environ.get("ARC_GAMES"):
        return Path(given)
    for command in (
        ["init", "-q"],
        ["fetch", "-q", "--depth=1", _COMMUNITY, _COMMIT],
        ["checkout", "-q", _COMMIT],
    ):
        Path("community").mkdir(exist_ok=True)
        subprocess.run(["git", "-C", "community", *command], check=True)
    return Path("community/environment_files")


def make(seed: int, count: int) -> None:
    arcade, made = _arcade(_source()), 0
    games = sorted(arcade.get_environments(), key=lambda game: game.game_id)
    for game in random.Random(seed).sample(games, len(games)):
        # Without a baseline for every level, the scorecard gives 0 to one who gets far.
        opened = arcade.make(game.game_id) if made < count else None
        if opened and opened.observation_space.win_levels == len(game.baseline_actions or ()):
            name = game.game_id
            shutil.copytree(game.local_dir, Path("games", name), dirs_exist_ok=True)
            problem = {"name": name, "split": "holdout" if made % 4 else "train", "expected": name}
            problem |= {"task": _TASK.format(name=name, moves=_MOVES), "files": {"game": name}}
            print(json.dumps(problem | {"solution": [_PRESS]}))
            made += 1


if __name__ == "__main__":
    make(*map(int, sys.argv[2:]))
