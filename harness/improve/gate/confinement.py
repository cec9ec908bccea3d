"""The terms on which the static and replay levels run a change's code."""

from dataclasses import replace

from harness.errors import UsageError
from harness.improve.gate.change import Change
from harness.kernel import sandbox
from harness.repo import trust
from harness.repo.entry import Compiled
from harness.runtime.request import RunRequest
from harness.settings import Config, KernelSettings, SandboxSettings


def trusted(change: Change, request: RunRequest, compiled: Compiled) -> bool:
    """Whether the user allows these entries under the base's settings."""
    return request.trust or not trust.missing(change.repository, replace(compiled, config=change.policy))


def strictest(change: Change, request: RunRequest) -> Config:
    """No network, no keys and nothing widened, which is why it needs no trust where there is a sandbox.

    The base's interpreter, packages and wrapper do need trust, and without it are left out.
    """
    policy = change.policy
    if trusted(change, request, change.after):
        narrow = SandboxSettings(required=policy.sandbox.required, wrapper=policy.sandbox.wrapper)
        return replace(policy, sandbox=narrow, mcp={})
    if fault := sandbox.availability(request.environ):
        raise UsageError(
            f"The gate must run this change's code, and there is no sandbox: {fault}\n"
            "To run it with none, read the change, then add --trust and set HARNESS_SANDBOX=off."
        )
    return replace(
        policy, sandbox=SandboxSettings(required=True), kernel=KernelSettings(), requirements=(), mcp={}
    )


def packages_hint(change: Change, config: Config) -> str:
    """Why a package that the change counts on may be absent."""
    if (config.requirements, config.kernel) != (change.policy.requirements, change.policy.kernel):
        return " The base's `requirements` and `kernel` are used only with --trust."
    if set(change.after.config.requirements) - set(config.requirements):
        return " `requirements` come from the base, so add new ones first, in a change of their own."
    return ""
