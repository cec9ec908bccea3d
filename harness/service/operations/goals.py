"""A person's goal for a live run."""

from harness.runtime.policies.goals import Goal, Goals
from harness.service.hosting import Service, operation


@operation
async def set_goal(service: Service, run: str, text: str) -> None:
    """It replaces any other, and an idle run starts on it."""
    service.live(run).policy(Goals).set(text)


@operation
async def show_goal(service: Service, run: str) -> Goal | None:
    return service.live(run).policy(Goals).current()


@operation
async def clear_goal(service: Service, run: str) -> None:
    service.live(run).policy(Goals).clear()
