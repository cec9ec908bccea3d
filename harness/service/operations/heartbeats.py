"""A person's heartbeats for a run."""

from harness.runtime.policies.heartbeats import Heartbeat, Heartbeats
from harness.runtime.request import RunRequest
from harness.service.hosting import Service, operation


@operation
async def create_heartbeat(
    service: Service, run: str, prompt: str, interval: float | str, request: RunRequest | None = None
) -> Heartbeat:
    """With a `request`, a run that no host has open is opened for it."""
    if request is None:
        return service.live(run).policy(Heartbeats).add(prompt, interval, "user")
    async with service.opened(run, request) as live:
        return live.policy(Heartbeats).add(prompt, interval, "user")


@operation
async def list_heartbeats(service: Service, run: str) -> list[Heartbeat]:
    """The agent's too."""
    return await service.live(run).policy(Heartbeats).listed()


@operation
async def delete_heartbeat(service: Service, run: str, id: str) -> None:
    service.live(run).policy(Heartbeats).remove(id, "user")
