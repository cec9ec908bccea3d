"""`goal` and `rlm_heartbeat`: work that takes hours or days."""

from typing import Any

from ..channel import call


class Goal:
    """The goal that a person gave this run. It stands until you complete it or are blocked."""

    async def get(self) -> Any:
        """Its text, its status and the tokens spent so far, or None if there is no goal."""
        return await call("goal.get")

    async def complete(self, summary: str = "") -> None:
        """All of the goal holds. The run ends after this turn, if its checks pass. It answers `summary`."""
        await call("goal.complete", summary=summary)

    async def blocked(self, reason: str) -> None:
        """Only a person can get it further. The run ends after this turn, and they read `reason`."""
        await call("goal.blocked", reason=reason)

    async def wait(self, seconds: float | str) -> str:
        """Put off your next turn by `seconds` (or "10m"), at no cost. A message ends the wait early.

        It returns at once, so make it the cell's last line.
        """
        return str(await call("goal.wait", seconds=seconds))

    def __repr__(self) -> str:
        return "<goal: see help(goal)>"


class Heartbeats:
    """Prompts that you are sent again and again, even after you finish. Delete one when its job is done."""

    async def create(self, prompt: str, interval: float | str = "5m") -> Any:
        """`interval` is seconds, or such as "5m"; from 1s to 30d. Returns the heartbeat, with its "id"."""
        return await call("heartbeat.create", prompt=prompt, interval=interval)

    async def list(self) -> Any:
        """Yours and the user's, 20 at most."""
        return await call("heartbeat.list")

    async def update(self, id: Any, prompt: str | None = None, interval: float | str | None = None) -> Any:
        """Change one of yours. Its interval starts again."""
        return await call("heartbeat.update", id=_id_of(id), prompt=prompt, interval=interval)

    async def delete(self, id: Any) -> None:
        """End one of yours."""
        await call("heartbeat.delete", id=_id_of(id))

    def __repr__(self) -> str:
        return "<rlm_heartbeat: see help(rlm_heartbeat)>"


def _id_of(heartbeat: Any) -> Any:
    return heartbeat.get("id") if isinstance(heartbeat, dict) else heartbeat


NAMES: dict[str, object] = {"goal": Goal(), "rlm_heartbeat": Heartbeats()}
