"""`request_approval` and `request_sandbox`: asking a person when the sandbox is in the way."""

from ..channel import call
from ..outcomes import Outcome


async def request_approval(command: str, reason: str) -> Outcome:
    """Ask a person to let one shell command run outside the sandbox, once, in the workspace.

    Returns its `.exit_code` and `.output`. Raises PermissionError if it is denied.
    The person reads the exact command, so keep it short and plain. Waiting does not use the cell's time.
    """
    return Outcome(await call("request_approval", command=command, reason=reason))


async def request_sandbox(profile: str, reason: str) -> str:
    """Ask a person for a wider sandbox: "workspace" (write), "network" (also the network) or "off".

    It holds from your NEXT cell, so end this one here. Your variables are kept.
    Raises PermissionError if it is denied.
    """
    return str(await call("request_sandbox", profile=profile, reason=reason))


NAMES: dict[str, object] = {"request_approval": request_approval, "request_sandbox": request_sandbox}
