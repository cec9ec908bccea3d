"""The kinds of run, and what follows from each. A run's children are of its kind."""

from typing import Literal

import msgspec

Purpose = Literal["task", "chat", "refine", "eval"]


class RunKind(msgspec.Struct, frozen=True):
    purpose: Purpose
    fixed: bool = False  # It uses one harness tree, whatever is on disk.

    @property
    def chat(self) -> bool:
        return self.purpose == "chat"

    @property
    def refiner(self) -> bool:
        return self.purpose == "refine"

    @property
    def attempt(self) -> bool:
        """At an eval case, in a folder that is thrown away."""
        return self.purpose == "eval"

    @property
    def own_work(self) -> bool:
        """The person's task or chat, as against measuring it or learning from it."""
        return not (self.refiner or self.attempt)

    @property
    def learns(self) -> bool:
        return not (self.fixed or self.attempt)
