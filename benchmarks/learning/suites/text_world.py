"""TextWorld: generated text adventures of five rooms. The score is the share of the game's points."""

import json
import sys
from pathlib import Path

import textworld

_MOVES = 50
_TASK = """\
Win text adventure {name}. `print(await mcp.game.look())` shows your goal, the room and the commands that \
work there. `print(await mcp.game.act("go north"))` makes a move. You have {moves} moves. \
`mcp` needs no import."""


class Game:
    def __init__(self, folder: Path, name: str) -> None:
        asked = textworld.EnvInfos(objective=True, description=True, admissible_commands=True, max_score=True)
        self._game = textworld.start(str(folder / "games" / f"{name}.z8"), request_infos=asked)
        self._state, self._score, self._over, self._moves = self._game.reset(), 0, False, 0

    def view(self) -> str:
        state = self._state
        seen = state.feedback if self._moves else f"{state.objective}\n{state.description}"
        ending = "The game is over." if self._over else f"Commands: {', '.join(state.admissible_commands)}"
        return f"{' '.join(seen.split())}\n{ending}"

    def act(self, action: str) -> None:
        if self._over or self._moves >= _MOVES:
            raise ValueError("The game is over.")
        # The engine runs outside the sandbox, and has commands that read and write files.
        if action not in self._state.admissible_commands:
            raise ValueError(f"Choose one of: {', '.join(self._state.admissible_commands)}")
        self._state, self._score, self._over = self._game.step(action)
        self._moves += 1

    def score(self) -> float:
        return self._score / self._state.max_score


def make(seed: int, count: int) -> None:
    for number in range(count):
        name, options = f"tw-{number:03}", textworld.GameOptions()
        options.seeds, options.path = 1000 * seed + number + 1, f"games/{name}.z8"
        options.nb_rooms, options.nb_objects, options.quest_length = 5, 8, 3
        _, game = textworld.make(options)
        problem = {"name": name, "split": "holdout" if number % 4 else "train", "expected": name}
        problem |= {"task": _TASK.format(name=name, moves=_MOVES), "files": {"game": name}}
        cell = f"for move in {list(game.walkthrough)!r}:\n    await mcp.game.act(move)"
        print(json.dumps(problem | {"solution": [cell]}))


if __name__ == "__main__":
    make(*map(int, sys.argv[2:]))
