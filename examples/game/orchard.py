"""Orchard: walk a grid, and pick what you step on. What each symbol is worth is for you to find out."""

import random

SIZE = 6
MOVES = 12
WORTH = {"o": 2, "%": 5, "$": -4}
CROP = "oooooo%%$$$$$$"
STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


class Game:
    def __init__(self, level: int) -> None:
        # Of `random`, only `random()` gives the same numbers in every version of Python.
        chance = random.Random(level)
        self.at, *free = sorted((divmod(n, SIZE) for n in range(SIZE * SIZE)), key=lambda _: chance.random())
        self.level, self.score, self.moves_left = level, 0, MOVES
        self.crop = dict(zip(free, CROP, strict=False))

    def move(self, direction: str) -> None:
        """A step into the fence costs a move too."""
        if not self.moves_left:
            raise ValueError("No moves are left.")
        down, right = STEPS[direction]
        self.at = (min(max(self.at[0] + down, 0), SIZE - 1), min(max(self.at[1] + right, 0), SIZE - 1))
        self.moves_left -= 1
        self.score += WORTH.get(self.crop.pop(self.at, ""), 0)

    def grid(self) -> list[str]:
        shown = {**self.crop, self.at: "@"}
        return ["".join(shown.get((row, column), ".") for column in range(SIZE)) for row in range(SIZE)]
