"""What the commands that work on a run share: their options, following it, and reporting its end."""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from harness.base.errors import HarnessError
from harness.base.run_settings import PROFILES
from harness.base.text import as_text, one_line
from harness.cli import asking
from harness.cli.lines import lines_of
from harness.cli.options import Handler, with_model, with_trust
from harness.cli.output import note, print_json, say
from harness.cli.values import Count, Dollars, Duration, spending
from harness.git.command import Git
from harness.git.refs import has_refs
from harness.trajectory import events as ev
from harness.trajectory.descriptions import is_failure
from harness.trajectory.event import Event, to_json
from harness.trajectory.events import ApprovalAsked, ApprovalDecided

if TYPE_CHECKING:
    from harness.entries.repository import Repository
    from harness.runtime.request import RunRequest, RunResult
    from harness.service.operations import Operation, Result

_TERMS = (
    click.option(
        "--thinking", type=click.Choice(["off", "low", "medium", "high"]), help="How hard it thinks."
    ),
    click.option(
        "--until", multiple=True, metavar="CMD", help="A command that must pass before it finishes."
    ),
    click.option("--protect", multiple=True, metavar="PATH", help="Keep this path read-only."),
    click.option("--goal", metavar="TEXT", help="Keep working until this holds."),
    click.option("--plan/--no-plan", default=None, help="Only read, until you approve its plan."),
    click.option("--sandbox", type=click.Choice(PROFILES), help="The sandbox profile."),
    click.option(
        "--approvals",
        type=click.Choice(["ask", "wait", "deny"]),
        help="Ask here (the default on a terminal), wait for `harness approve`, or deny.",
    ),
    click.option("--max-cost", type=Dollars(), help="Limit for the run and its subagents."),
    click.option("--max-tokens", type=Count(), help="Likewise, input and output together."),
    click.option("--max-turns", type=Count(), help="Likewise, model replies."),
    click.option("--max-time", "max_seconds", type=Duration(), help="Such as 90s, 15m or 2h."),
    click.option("--min-tokens", type=Count(), help="Push it to try again if it gives up before this."),
    click.option("--min-time", "min_seconds", type=Duration(), help="Likewise, in time."),
)
_DISPLAY = (
    click.option("--events", is_flag=True, help="Print every event as a line of JSON."),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
    click.option("--detach", is_flag=True, help="Print the run's id, and leave it to the daemon."),
    click.option("--no-daemon", is_flag=True, help="Host the run in this process."),
)
_FOLDED = 9  # lines
_ALWAYS = (ev.Remarked, ev.EditMade, ApprovalAsked, ApprovalDecided)


def with_terms(handler: Handler) -> Handler:
    """The options that are fields of a `RunRequest`, under the same names."""
    for option in reversed(_TERMS):
        handler = option(handler)
    return with_model(with_trust(handler))


def with_display(handler: Handler) -> Handler:
    for option in reversed(_DISPLAY):
        handler = option(handler)
    return handler


def request_for(repository: "Repository", workspace: object, **fields: Any) -> "RunRequest":
    from harness.runtime.request import RunRequest

    fields["approvals"] = fields.get("approvals") or ("ask" if asking.attended() else "deny")
    environ = {**os.environ, "PWD": str(Path.cwd())}
    return RunRequest(
        str(repository.folder), str(workspace), environ, layers=dict(repository.layers), **fields
    )


class Session:
    """One command's use of a host."""

    def __init__(self, repository: "Repository", flags: dict[str, Any], run: str | None = None) -> None:
        """Takes `--json` and the options of `with_display` out of `flags`."""
        from harness.service.client import connect
        from harness.trajectory.store import Store

        self.repository, self.store = repository, Store(repository.runs)
        self.as_json, self.as_events = flags.pop("as_json", False), flags.pop("events", False)
        self.quiet, self.detach = flags.pop("quiet", False), flags.pop("detach", False)
        in_process = flags.pop("no_daemon", False)
        if self.detach and in_process:
            raise click.UsageError("--detach needs the daemon, so it cannot go with --no-daemon.")
        if self.detach and flags.get("approvals", "") is None:
            flags["approvals"] = "wait"
        if "sandbox" in flags:
            asking.allow_no_sandbox(repository, flags["sandbox"])
        having = (self.store, run) if run else None
        self.client = connect(note, asking.confirmer(), daemon=not in_process, having=having)
        if self.detach and not self.client.remote:
            self.client.close()
            raise click.UsageError(
                "--detach needs the daemon. Unset HARNESS_NO_DAEMON, or see `harness doctor`."
            )

    def __enter__(self) -> "Session":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def call(self, operation: "Operation[Result]") -> "Result":
        return asking.trusting(self.repository, lambda: self.client.call(operation))

    def see_through(self, run: str, after: int = 0) -> NoReturn:
        """Follow the run from event `after` to its end, print its result, and exit with its code."""
        from harness.runtime.request import EXIT_CODES

        if self.detach:
            self._leave(run)
        progress = Progress(run, as_events=self.as_events, quiet=self.quiet)
        self._count_pending()
        result = self.follow(run, progress, after)
        report(result, progress, as_json=self.as_json, as_events=self.as_events, quiet=self.quiet)
        sys.exit(EXIT_CODES[result.status])

    def follow(self, run: str, progress: "Progress", after: int = 0) -> "RunResult":
        """The first Ctrl-C interrupts the run, and the second leaves without waiting for that."""
        from harness.service import operations as ops
        from harness.trajectory.store import Follower

        follower, interrupted = Follower(self.store, run, after), False
        while True:
            try:
                result = self.client.call(ops.Wait(str(self.repository.folder), run, seconds=0.05))
                news = follower.poll()
                for source, event in news:
                    progress.show(source, event)
                if result:
                    return result
                self._answer_approvals(news)
            except (KeyboardInterrupt, click.Abort):
                if interrupted:
                    raise
                interrupted = True
                note("\nInterrupting…", dim=True)
                self.client.call(ops.Interrupt(run))
            except SystemExit:  # SIGTERM, as from `timeout`. A closed terminal sends SIGHUP.
                self.client.call(ops.Interrupt(run))
                raise

    def _leave(self, run: str) -> NoReturn:
        from harness.runtime.request import result_in

        if self.as_json:
            print_json(result_in(self.store, run))
        else:
            say(run)
            note(f"Follow it with `harness attach {run}`.", dim=True)
        sys.exit(0)

    def _answer_approvals(self, news: Sequence[tuple[str, Event]]) -> None:
        decided = {event.id for _, event in news if isinstance(event, ApprovalDecided)}
        for source, event in news:
            if isinstance(event, ApprovalAsked) and event.id not in decided:
                if asking.attended() and not self.as_events:
                    asking.ask_approval(self.client, source, event, self._settled(source, event))
                else:
                    note(f"Waiting for `harness approve {event.id}`.", "yellow")

    def _settled(self, run: str, asked: ApprovalAsked) -> Callable[[], bool]:
        from harness.trajectory.store import Follower

        def settles(event: object) -> bool:
            ended = isinstance(event, ev.StatusChanged) and event.status not in ev.ACTIVE
            return ended or (isinstance(event, ApprovalDecided) and event.id == asked.id)

        follower = Follower(self.store, run, asked.seq)
        return lambda: any(source == run and settles(event) for source, event in follower.poll())

    def _count_pending(self) -> None:
        folders = self.repository.layers.values()
        gits = [Git(Path(each)) for each in folders if Path(each).is_dir()] or [self.repository.git]
        if not any(has_refs(git, "refs/heads/refine/") for git in gits):
            return  # The usual case, which is spared the imports.
        from harness.base.text import count
        from harness.edits.states import every_pending

        if pending := len(every_pending(self.repository)):
            note(f"{count(pending, 'edit')} pending: `harness review`.", "magenta")


def report(
    result: "RunResult", progress: "Progress", *, as_json: bool, as_events: bool, quiet: bool = False
) -> None:
    if as_json and not as_events:
        print_json(result)
    elif result.status == "done" and not as_events:
        say(as_text(result.answer))
    if result.status != "done":
        note(f"{result.status}: {result.reason or ''}", "red")
    if not quiet:
        note(f"{result.run}: {spending(result.usage)}", dim=True)
        if result.status in ("limit", "interrupted"):
            note(f"Go on with `harness resume {result.run}`.", dim=True)
        elif progress.stumbled and not result.edits:
            note(f"Something here may be worth learning: `harness refine {result.run}`.", dim=True)


@contextmanager
def reporting_failure(wanted: bool, run: str | None = None) -> Iterator[None]:
    """Bad usage (exit 2) prints no result."""
    try:
        yield
    except HarnessError as error:
        if wanted and error.exit_code == 1:
            from harness.base.conversation import Usage

            nothing = {"answer": None, "trajectory": None, "usage": Usage(), "edits": ()}
            print_json({"run": run, "status": "failed", **nothing, "reason": str(error)})
        raise


class Progress:
    def __init__(self, root: str, *, as_events: bool = False, quiet: bool = False) -> None:
        self._root, self._as_events, self._quiet = root, as_events, quiet
        self._names: dict[str, str] = {}
        self.stumbled = False  # there was a failure or a correction, so there may be something to learn

    def show(self, run: str, event: Event) -> None:
        if isinstance(event, ev.ChildStarted):
            self._names[event.child] = event.name
        if run == self._root:
            self.stumbled |= _is_stumble(event)
        if self._as_events:
            click.echo(json.dumps({**to_json(event), "run": run}))
        elif isinstance(event, _ALWAYS) or (run == self._root and not self._quiet and _is_news(event)):
            prefix = "" if run == self._root else f"[{self._names.get(run, run)}] "
            for line in lines_of(event, _FOLDED):
                note(prefix + line.text, line.color, dim=line.dim)
        elif isinstance(event, ev.StatusChanged) and run != self._root and not self._quiet:
            reason = one_line(event.reason or "", 200)
            if event.status not in ev.ACTIVE:
                note(f"[{self._names.get(run, run)}] {event.status}. {reason}".strip(), dim=True)


def _is_news(event: Event) -> bool:
    """The person knows their own words, and the answer goes to stdout."""
    if isinstance(event, ev.Reply):
        return bool(event.calls or event.problem)
    return not isinstance(event, ev.StatusChanged) and not (
        isinstance(event, ev.Message) and event.source == "user"
    )


def _is_stumble(event: Event) -> bool:
    return is_failure(event) or (isinstance(event, ev.Message) and event.source == "user" and event.seq > 3)
