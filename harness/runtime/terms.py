"""Working out a run's terms from the harness, its agent's spec and what was asked."""

from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs

from harness.base.errors import UsageError
from harness.base.run_settings import PROFILES, Limits, Profile
from harness.base.settings import Config
from harness.entries.entry import Compiled, Entry
from harness.runtime.request import RunRequest
from harness.trajectory.events import Terms

Value = TypeVar("Value", Terms, Limits)


def agent_named(compiled: Compiled, name: str | None) -> Entry | None:
    if name is None:
        return None
    agents = [entry for entry in compiled.entries if entry.kind == "agent"]
    if found := compiled.find("agent", name) or next(
        (a for a in agents if a.name.replace("-", "_") == name), None
    ):
        return found
    known = ", ".join(agent.name for agent in agents[:20]) or "none"
    raise UsageError(f"The harness has no agent {name!r}. Its agents: {known}.")


def model_of(agent: Entry | None, config: Config) -> str | None:
    """The model that a spec names. Another tool's aliases mean "the usual one" unless `models` has them."""
    name = agent.model if agent else None
    return None if name in ("inherit", "sonnet", "opus", "haiku") and name not in config.models else name


def is_wider(profile: Profile, than: Profile) -> bool:
    return PROFILES.index(profile) > PROFILES.index(than)


def for_root(config: Config, agent: Entry | None, request: RunRequest) -> Terms:
    """An agent's spec may narrow the sandbox. Only the person, by flag or approval, widens it."""
    terms = Terms(config.limits, config.sandbox.profile)
    if agent:
        narrower = agent.sandbox if agent.sandbox and not is_wider(agent.sandbox, terms.sandbox) else None
        limits = _within(config.limits, agent.limits, config.limits)
        terms = _with(terms, limits=limits, sandbox=narrower, schema=agent.output)
    return amended(terms, request)


def amended(terms: Terms, request: RunRequest) -> Terms:
    limits = _with(
        terms.limits,
        cost=request.max_cost,
        tokens=request.max_tokens,
        turns=request.max_turns,
        seconds=request.max_seconds,
    )
    plans = terms.plan is not None if request.plan is None else request.plan
    agreed = _with(
        planning(terms, False),
        limits=limits,
        sandbox=request.sandbox,
        until=request.until or None,
        protect=tuple(dict.fromkeys((*terms.protect, *_protected(request)))),
        hide=request.hide or None,
        schema=request.schema,
        approvals=request.approvals,
        goal=request.goal,
        min_seconds=request.min_seconds,
        min_tokens=request.min_tokens,
    )
    return planning(agreed, plans)


def planning(terms: Terms, plans: bool) -> Terms:
    """The same terms, with the sandbox that they name held back or given."""
    profile = terms.plan or terms.sandbox
    return structs.replace(terms, sandbox="readonly" if plans else profile, plan=profile if plans else None)


def for_child(
    parent: Terms, agent: Entry | None, sandbox: Profile, schema: object, tokens: int | None
) -> Terms:
    """The parent's account already holds the child to the parent's limits; these are the child's own."""
    own = structs.replace(parent.limits, cost=None, tokens=None, turns=None, seconds=None)
    limits = _with(_within(own, agent.limits if agent else {}, parent.limits), tokens=tokens)
    schema = schema if schema is not None or agent is None else agent.output
    return Terms(
        limits, sandbox, protect=parent.protect, hide=parent.hide, schema=schema, approvals=parent.approvals
    )


def _within(limits: Limits, wanted: dict[str, float], ceiling: Limits) -> Limits:
    """An agent can write a spec, so a spec can only lower a limit."""
    names = set(Limits.__struct_fields__) & wanted.keys()
    lowered = {name: min(wanted[name], getattr(ceiling, name) or wanted[name]) for name in names}
    whole = {
        name: int(value) for name, value in lowered.items() if name not in ("cost", "seconds", "cell_seconds")
    }
    return _with(limits, **{**lowered, **whole})


def _protected(request: RunRequest) -> list[str]:
    """From the workspace where they lie inside it, so that they hold in a worktree and in a replay."""
    workspace = Path(request.workspace)
    paths = [(workspace / path).resolve() for path in request.protect]
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"--protect names {missing[0]}, which does not exist. Check the path.")
    return [str(path.relative_to(workspace) if path.is_relative_to(workspace) else path) for path in paths]


def _with(value: Value, **changes: Any) -> Value:
    return structs.replace(value, **{key: new for key, new in changes.items() if new is not None})
