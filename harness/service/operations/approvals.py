"""A person's answer to what an agent asked for."""

from harness.runtime.policies.approvals import Approvals
from harness.runtime.request import RunRequest
from harness.service.hosting import Service, operation


@operation
async def decide(
    service: Service,
    run: str,
    approval: str,
    granted: bool,
    always: bool = False,
    note: str = "",
    request: RunRequest | None = None,
) -> bool:
    """With a `request`, a run that no host has open is opened. False if the answer waits for a resume."""
    live = await service.host.open(run, request) if request else service.live(run)
    try:
        live.policy(Approvals).decide(approval, granted, always, note)
    finally:
        if request:
            service.keep(live)
    return live.active
