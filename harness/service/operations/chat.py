"""What a chat needs that a headless run does not."""

from dataclasses import replace

from harness.runtime import terms
from harness.runtime.request import RunRequest
from harness.service.hosting import Service, operation
from harness.service.operations.runs import start
from harness.trajectory.events import RunResumed


@operation
async def start_chat(
    service: Service, request: RunRequest, linger: float, asides: tuple[str, ...] = ()
) -> str:
    """As `start`, but the first reply is streamed too, and is written with the `asides` in view."""
    run = await start(service, request, linger)
    service.live(run).tree.watched = True
    await tell_asides(service, run, asides)
    return run


@operation
async def tell_asides(service: Service, run: str, asides: tuple[str, ...]) -> None:
    """Files and output that the person showed. They are not the person's words, and cause no turn."""
    for text in asides:
        service.live(run).tell(text, "chat")


@operation
async def renew_terms(service: Service, run: str, request: RunRequest) -> None:
    """Checks and limits become those of a new run with this request, and count from now.

    A resume cannot do that, since what it leaves unset stays.
    """
    live = service.live(run)
    config = live.tree.config
    agent = terms.agent_named(live.tree.view.compiled, live.start.agent)
    new = terms.for_root(config, agent, replace(request, protect=()))
    renewed = replace(
        terms.amended(live.state.terms, request),
        limits=new.limits,
        until=new.until,
        min_seconds=new.min_seconds,
        min_tokens=new.min_tokens,
    )
    live.record(RunResumed(model=live.state.model, terms=renewed, since=live.account.spent))
