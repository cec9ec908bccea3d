"""A run's goal, and its waits."""

from typing import Literal

from harness.trajectory.event import Event


class GoalSet(Event, frozen=True, kw_only=True, tag="goal_set"):
    """A person changed the goal of a live run. With no `text`, it has none."""

    text: str | None = None


class GoalClaimed(Event, frozen=True, kw_only=True, tag="goal_claimed"):
    """The agent says how its goal stands. The claim lapses if the model takes another turn."""

    outcome: Literal["complete", "blocked"]
    text: str = ""


class WaitAsked(Event, frozen=True, kw_only=True, tag="wait_asked"):
    """The next turn begins at `until`, in seconds since the epoch, or at a message before that."""

    until: float
