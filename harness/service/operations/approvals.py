"""A person's answer to what an agent asked for."""

from harness.runtime.policies.approvals import Approvals
from harness.service.hosting import Service, operation


@operation
async def decide(
    service: Service, run: str, approval: str, granted: bool, always: bool = False, note: str = ""
) -> None:
    service.live(run).policy(Approvals).decide(approval, granted, always, note)
