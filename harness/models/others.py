"""How another agent, such as Claude Code, is named where a model is: `with:AGENT`, or `with:AGENT#MODEL`.

Its program gets the person's login. So a name counts only if their own command lists it in the environment,
which neither a cell nor a harness's file can do.
"""

import json
from collections.abc import Iterable, Mapping

from harness.base.errors import UsageError

PREFIX = "with:"
OURS = "harness"
_ALLOWED = "HARNESS_WITH"


def name_for(agent: str, model: str | None = None) -> str:
    if agent.startswith("acp:") and agent[4:].strip():
        if model:
            raise UsageError("An ACP agent chooses its own model. Name it in its command, not with --model.")
    elif agent not in ("claude", "codex"):
        raise UsageError(f"{agent!r} is not an agent. Use claude, codex, acp:COMMAND or {OURS}.")
    return f"{PREFIX}{agent}{f'#{model}' if model else ''}"


def parts(name: str) -> tuple[str, str | None]:
    """The agent, and the model that it is to use."""
    agent = name.removeprefix(PREFIX)
    return (
        (agent, None)
        if agent.startswith("acp:")
        else (agent.partition("#")[0], agent.partition("#")[2] or None)
    )


def allowing(names: Iterable[str]) -> dict[str, str]:
    """The variable to set."""
    return {_ALLOWED: json.dumps(list(names))}


def was_given(environ: Mapping[str, str]) -> bool:
    return _ALLOWED in environ


def require_allowed(name: str, environ: Mapping[str, str]) -> None:
    if json.dumps(name) not in environ.get(_ALLOWED, ""):
        raise UsageError(
            f"Only a person can have {parts(name)[0]} do this. Give `--with`, or name a --model."
        )
