"""A chat, whatever it is shown on: what a typed line does, and what the run's events lead to."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from harness.base.marker import require_person
from harness.cli.chat import attachments, blocks, transcript
from harness.cli.chat.link import Link
from harness.cli.chat.screen import YES_OR_NO, Question, Screen
from harness.cli.chat.transcript import Standing, Transcript
from harness.cli.values import money
from harness.edits.states import every_pending
from harness.entries.entry import Compiled
from harness.entries.layers import on_disk
from harness.models.providers import PROVIDERS
from harness.runtime.request import RunResult
from harness.service import operations as ops
from harness.service.undo import FileDiff, diff_of
from harness.trajectory import events as ev
from harness.trajectory.descriptions import QUESTIONS
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked
from harness.trajectory.store import Follower

_RECOUNT_SECONDS = 5.0
_DIFFS = 10  # files of one step


class Chat:
    """One thread uses it. Others may read it, and call `interrupt`."""

    def __init__(self, link: Link, screen: Screen) -> None:
        self.link, self.screen = link, screen
        self.standing, self.transcript = Standing(), Transcript(screen, self._diffs)
        self.glance: ops.Activity | None = None
        self.compiled = self.recompile()
        self.pending: list[str] = []  # the ids of edits
        self.asides: list[str] = []  # for the model, with the next message
        self.chore: tuple[str, float] | None = None  # what a command is doing, and since when
        self.cancelled = threading.Event()
        self.leaving = False
        self.roused = False  # a line has set the run to work
        self.refined: RunResult | None = None
        self._follower: Follower | None = None
        self._counted = 0.0
        self._at_limit = False
        self._announced: set[str] = set()

    @property
    def working(self) -> bool:
        return bool(self.glance and self.glance.active)

    @property
    def model_name(self) -> str | None:
        """The run's model; before there is a run, the one that it will get, if that is known yet."""
        if self.standing.model:
            return self.standing.model.name
        config, flags = self.compiled.config, self.link.flags
        if name := flags.get("model") or config.model:
            return config.models[name].name if name in config.models else name
        keyed = (p.default for p in PROVIDERS.values() if any(os.environ.get(k, "").strip() for k in p.keys))
        return flags.get("base_url") or next(filter(None, keyed), None)

    def recompile(self) -> Compiled:
        self.compiled = on_disk(self.link.repository)
        return self.compiled

    def recount(self) -> None:
        self.pending = [edit.id for edit in every_pending(self.link.repository)]
        self._counted = time.monotonic()

    def say(self, text: str, style: str = "") -> None:
        self.screen.show(blocks.remark(text, style))

    def advise(self, text: str, style: str = "dim") -> None:
        """Unlike what is said, advice is no result, so in a pipe it goes to stderr."""
        self.screen.show(blocks.remark(text, style), aside=True)

    def complain(self, text: str) -> None:
        self.screen.show(blocks.problem(text), aside=True)

    def hand_to(self, *command: str) -> bool:
        """Let one of our commands have the terminal. Whether it succeeded."""
        link, codes = self.link, []
        words = [sys.executable, "-P", "-m", "harness", *command]
        words += ["-H", link.harness, "-C", str(link.workspace)]
        words += ["--trust"] * bool(link.flags.get("trust"))
        self.screen.hand_over(lambda: codes.append(subprocess.run(words, check=False).returncode))
        return codes == [0]

    def submit(self, line: str) -> None:
        from harness.cli.chat import commands

        self.cancelled.clear()
        if commands.is_command(line):
            commands.perform(self, line)
        elif line.startswith("!"):
            attachments.run_for(self, line[1:].strip())
        else:
            self.send(line)

    def send(self, text: str, goal: str | None = None) -> None:
        """It starts the run, steers it, or sets it to work again."""
        attached = attachments.named_in(text, self.link.workspace)
        for label in attached.labels:
            self.screen.show(blocks.output(label), aside=True, close=True)
        asides = (*self.asides, *attached.asides)
        if self.link.run is None:
            given_up = self.cancelled if self.screen.live else None
            with self.doing("Starting"):
                self.link.start(text, attached.images, asides, given_up, **({"goal": goal} if goal else {}))
            if self.cancelled.is_set():
                self.interrupt()
        else:
            self.link.send(text, attached.images, asides, self.standing.status in ("limit", "stopped"))
        self.transcript.typed.append(text)
        self.asides.clear()
        self.roused = True

    def go_on(self) -> None:
        self.link.go_on()
        self.roused = True

    def attach(self, run: str | None, recap: bool = True) -> None:
        """Turn to another run and show its recent turns; or, with None, to a new one."""
        self.link.attach(run)
        self.standing, self.transcript = Standing(run or ""), Transcript(self.screen, self._diffs)
        self.glance, self._follower, self._at_limit = None, None, False
        if run:
            shown = self.transcript if recap and self.screen.live else None
            after = transcript.recall(self.link.store, self.standing, shown)
            self._follower = Follower(self.link.store, run, after)
            self._at_limit = self.standing.status == "limit" and self.screen.attended
            self.catch_up()

    def interrupt(self) -> None:
        self.cancelled.set()
        if self.link.run and not self.chore:
            self.link.call(ops.Interrupt(self.link.run))

    @contextlib.contextmanager
    def doing(self, chore: str) -> Iterator[None]:
        self.chore = (chore, time.time())
        try:
            yield
        finally:
            self.chore = None

    def tick(self) -> None:
        """Show what is new, and ask what needs asking."""
        self.catch_up()
        if self.working and self.standing.approvals:
            self._ask_approval(*next(iter(self.standing.approvals.values())))
        elif self._at_limit and self.screen.attended:
            self._ask_to_go_on()
        if self.screen.live and time.monotonic() - self._counted > _RECOUNT_SECONDS:
            self.recount()
            self.recompile()

    def catch_up(self) -> None:
        if not self.link.run:
            return
        if self._follower is None:
            self.standing.root = self.link.run
            self._follower = Follower(self.link.store, self.link.run)
        glance, news = self.link.glance(), self._follower.poll()
        for run, event in news:
            self.standing.apply(run, event)
            self._show(run, event)
        # With a reply or an ending among the news, the glance may be of a reply that is shown already.
        stale = any(run == self.link.run and isinstance(e, ev.Reply | ev.StatusChanged) for run, e in news)
        if glance and self.screen.live and not stale:
            self.transcript.stream(glance.partial)
        self.glance = glance

    def _show(self, run: str, event: Event) -> None:
        if isinstance(event, ev.EditMade):
            self._counted = 0.0
        if isinstance(event, ApprovalAsked):
            return  # Each is shown when its turn comes, so that a key answers what is on the screen.
        if run != self.link.run:
            self.transcript.show_of_child(run, self.standing.names.get(run, run), event)
            return
        self.transcript.show(event)
        if isinstance(event, ev.StatusChanged):
            self._at_limit = event.status == "limit"
            if event.status == "done" and self.standing.stumbled:
                self.standing.stumbled = False
                self.advise("Something here may be worth learning: /refine")

    def _diffs(self, event: ev.WorkspaceChanged) -> tuple[list[FileDiff], int]:
        return diff_of(self.link.repository, self.standing.root, event, _DIFFS)

    def _ask_approval(self, run: str, asked: ApprovalAsked) -> None:
        if not self.screen.attended and asked.id in self._announced:
            return
        self._announced.add(asked.id)
        if asked.kind != "plan":
            self.screen.show(blocks.approval(QUESTIONS[asked.kind], asked.subject, asked.reason), aside=True)
        elif not self.transcript.is_last_reply(asked.subject):
            self.screen.show(blocks.plan(asked.subject), aside=True)
        if not self.screen.attended:
            self.advise(f"Waiting for `harness approve {asked.id}`.")
            return
        always = (("a", "always"),) if asked.lasting else ()
        whose = "it" if run == self.link.run else f"it for {self.standing.names.get(run, run)}"
        choices = (*YES_OR_NO, *always, ("t", "no, and tell it why"))

        def still_waits() -> bool:
            self.catch_up()
            return self.working and asked.id in self.standing.approvals

        question = QUESTIONS["plan"] if asked.kind == "plan" else f"Allow {whose}?"
        key = self.screen.ask(Question(question, choices, sudden=True), still_waits)
        note = self.screen.ask(Question("What should it do instead?"), still_waits) if key == "t" else ""
        if key is None or note is None:
            if self.cancelled.is_set():
                self.link.result(self.standing.root, 5.0)  # Or the question would come straight back.
            return
        self.standing.approvals.pop(asked.id, None)
        require_person("answer an approval")
        granted = key in ("y", "a")
        self.link.call(ops.Decide(run, asked.id, granted=granted, always=key == "a", note=note))

    def _ask_to_go_on(self) -> None:
        self._at_limit = False
        cost = self.standing.usage.cost_usd
        spent = f"{self.standing.usage.tokens:,} tokens" if not cost else money(cost)
        question = Question(f"Paused at {spent}. Allow as much again?", YES_OR_NO, sudden=True)
        if self.screen.ask(question) == "y":
            self.go_on()
        else:
            self.advise("It stays paused. A message sets it going again.")
