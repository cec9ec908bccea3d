"""How every run stands, as rows with children indented. A refresh reads only what the logs have gained."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from harness.base.conversation import Json, Usage
from harness.base.errors import UsageError
from harness.base.text import as_text, one_line, spelled_out
from harness.cli.values import brief, money
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import FILE_NAME, Lock, scan
from harness.trajectory.store import Pending, Store, pending_approvals

_EMPHASIS = re.compile(r"^#{1,6} +|\*\*(\w[^*\n]*)\*\*", re.MULTILINE)  # in Markdown
HEADER = ("RUN", "STATE", "TOKENS", "COST", "AGENT", "ACTIVITY")


@dataclass(frozen=True)
class Agent:
    """`usage` covers its descendants."""

    run: str
    name: str | None
    status: ev.Status
    parent: str | None
    title: str
    activity: str
    usage: Usage
    started: str
    approvals: tuple[Pending, ...]
    children: tuple["Agent", ...]
    asks: bool  # it, or one below it, waits for a person

    @property
    def label(self) -> str:
        return ": ".join(filter(None, [self.name, self.title])) or self.run


@dataclass
class _Log:
    run: str
    root: str
    parent: str | None
    name: str | None
    title: str
    started: str
    size: int = 0
    offset: int = 0  # 0 if only its last status was read, whose usage covers its descendants
    status: ev.Status = "running"
    activity: str = ""
    usage: Usage = field(default_factory=Usage)

    def apply(self, event: Event) -> None:
        match event:
            case ev.Reply() | ev.ModelCalled():
                self.usage += event.usage
            case ev.CellStarted():
                self.activity = one_line(event.code, 200)
            case ev.CellFinished():
                self.activity = "Thinking"
            case ev.Message(source="user") if not self.title:
                self.title = one_line(event.text, 120)
            case ev.StatusChanged():
                self.status, self.activity = event.status, _outcome(event.status, event.reason, event.answer)


class Board:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._logs: dict[str, _Log] = {}
        self._known: tuple[object, list[Agent]] = (None, [])

    def refresh(self) -> list[Agent]:
        """The roots: those that ask, then those at work, then the newest."""
        sizes = self._sizes()
        grown = [run for run, size in sizes.items() if run not in self._logs or self._logs[run].size != size]
        for run in grown:
            with contextlib.suppress(UsageError, OSError):  # One damaged log must not hide the others.
                self._read(run, sizes[run])
        self._logs = {run: log for run, log in self._logs.items() if run in sizes}
        busy = {log.root for log in self._logs.values() if log.status in ev.ACTIVE}
        hosted = {root for root in busy if Lock.held(self.store.folder / root)}
        if self._known[0] != (sizes, hosted):
            self._known = ((sizes, hosted), self._roots(hosted))
        return self._known[1]

    def _sizes(self) -> dict[str, int]:
        sizes = {}
        with contextlib.suppress(FileNotFoundError):
            for run in os.listdir(self.store.folder):  # noqa: PTH208
                with contextlib.suppress(OSError):
                    sizes[run] = os.stat(f"{self.store.folder}/{run}/{FILE_NAME}").st_size  # noqa: PTH116
        return sizes

    def _read(self, run: str, size: int) -> None:
        if not (log := self._logs.get(run)):
            start = self.store.start(run)
            name = start.name or ("refine" if start.kind.refiner and not start.parent else None)
            log = self._logs[run] = _Log(run, start.root, start.parent, name, start.title, start.time, size)
            if (summary := self.store.summary(start)).status not in (*ev.ACTIVE, "interrupted"):
                log.status, log.usage = summary.status, summary.usage
                log.activity = _outcome(summary.status, summary.reason, summary.answer)
                return
        log.size, log.usage = size, log.usage if log.offset else Usage()
        for event, line in scan(self.store.path(run), log.offset):
            log.offset += len(line)
            log.apply(event)

    def _roots(self, hosted: set[str]) -> list[Agent]:
        below: dict[str | None, list[_Log]] = defaultdict(list)
        for log in sorted(self._logs.values(), key=lambda log: log.started):
            below[log.parent if log.parent in self._logs else None].append(log)
        asked: dict[str, list[Pending]] = defaultdict(list)
        for pending in pending_approvals(self.store):
            asked[pending.run].append(pending)

        def agent(log: _Log) -> Agent:
            children, approvals = tuple(map(agent, below.get(log.run, ()))), tuple(asked.get(log.run, ()))
            orphaned = log.status in ev.ACTIVE and log.root not in hosted
            return Agent(
                log.run,
                log.name,
                "interrupted" if orphaned else log.status,
                log.parent,
                log.title,
                "Its host ended." if orphaned else log.activity,
                sum((child.usage for child in children), log.usage) if log.offset else log.usage,
                log.started,
                approvals,
                children,
                bool(approvals) or any(child.asks for child in children),
            )

        roots = map(agent, reversed(below[None]))
        return sorted(roots, key=lambda root: (not root.asks, root.status not in ev.ACTIVE))


def _outcome(status: ev.Status, reason: str | None, answer: object) -> str:
    said = reason or ("" if answer is None else _EMPHASIS.sub(r"\1", as_text(answer)[:1000]))
    return one_line(said, 200) or ("Thinking" if status == "running" else "")


@dataclass(frozen=True)
class Row:
    agent: Agent
    branches: str
    open: bool

    @property
    def state(self) -> str:
        return "asking" if self.agent.approvals else self.agent.status

    @property
    def activity(self) -> str:
        asked = self.agent.approvals
        return one_line(spelled_out(asked[0].subject), 200) if asked else self.agent.activity

    @property
    def cost(self) -> str:
        return "–" if self.agent.usage.cost_usd is None else money(self.agent.usage.cost_usd)


def rows_of(
    agents: Sequence[Agent], is_open: Callable[[Agent], bool], wanted: str = "", stem: str | None = None
) -> Iterator[Row]:
    """With `wanted`, only the agents that have it in their id, label or state, and those above them."""
    agents = [agent for agent in agents if _holds(agent, wanted.lower())] if wanted else agents
    for agent in agents:
        last, opened = agent is agents[-1], bool(wanted) or is_open(agent)
        yield Row(agent, "" if stem is None else stem + ("└ " if last else "├ "), opened)
        if opened and agent.children:
            below = "" if stem is None else stem + ("  " if last else "│ ")
            yield from rows_of(agent.children, is_open, wanted, below)


def every_row(roots: Sequence[Agent]) -> Iterator[Row]:
    return rows_of(roots, lambda _: True)


def as_cells(row: Row) -> tuple[str, ...]:
    agent = row.agent
    label = row.branches + one_line(agent.label, 40)
    return (agent.run, row.state, brief(agent.usage.tokens), row.cost, label, one_line(row.activity, 60))


def as_json(row: Row) -> dict[str, Json]:
    keys = ("run", "name", "status", "parent", "title", "activity", "started", "usage", "approvals")
    return {key: getattr(row.agent, key) for key in keys}


def _holds(agent: Agent, wanted: str) -> bool:
    own = f"{agent.run} {agent.label} {'asking' if agent.approvals else agent.status}"
    return wanted in own.lower() or any(_holds(child, wanted) for child in agent.children)
