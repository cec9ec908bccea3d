"""The chat's hold on its run: starting it at the first message, keeping it open, and letting go."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.base.conversation import Image
from harness.base.errors import HarnessError
from harness.cli import asking
from harness.cli.chat import blocks
from harness.cli.chat.screen import YES_OR_NO, Question, Screen
from harness.cli.working import request_for
from harness.entries.repository import Repository
from harness.runtime.request import RunRequest, RunResult
from harness.service import operations as ops
from harness.service.client import Client, HostGone, connect, host_of
from harness.service.operations import Result
from harness.trajectory.store import Store

_LINGER = 3600.0  # seconds for which an idle chat keeps its kernel running
_PATIENCE = 2.0  # seconds that an interrupted start gets to finish


class Link:
    def __init__(
        self, repository: Repository, workspace: Path, screen: Screen, flags: dict[str, Any], daemon: bool
    ) -> None:
        """`flags` are the fields of a `RunRequest` that each new run starts with."""
        self.repository, self.workspace, self.flags = repository, workspace, flags
        self.store, self.harness = Store(repository.runs), str(repository.folder)
        self.run: str | None = None
        self.unattended: dict[str, Any] = {}  # what `/autonomous` puts in their place
        self._screen, self._daemon = screen, daemon
        self._client: Client | None = None
        self._other_host: Client | None = None
        self._opened = False  # by this chat, and so on its terms

    @property
    def outlives_us(self) -> bool:
        return bool(self._other_host or (self._client and self._client.remote))

    def connect(self) -> Client:
        self._client = self._client or connect(self._notice, self._confirm(), daemon=self._daemon)
        return self._client

    def call(self, operation: ops.Operation[Result]) -> Result:
        if self._other_host:
            try:
                return self._other_host.call(operation)
            except HostGone:
                self._other_host, self._opened = None, False
        return asking.trusting(
            self.repository, lambda: self.connect().call(operation), self._notice, self._confirm()
        )

    def request(self, **fields: Any) -> RunRequest:
        """It changes nothing of a run but what `fields` name."""
        bare = request_for(self.repository, self.workspace, trust=self.flags.get("trust", False))
        return replace(bare, approvals=None, **fields)

    def glance(self) -> ops.Activity | None:
        return self.call(ops.Glance(self.run)) if self.run else None

    def start(
        self,
        task: str | None,
        images: tuple[Image, ...] = (),
        asides: tuple[str, ...] = (),
        given_up: threading.Event | None = None,
        **more: Any,
    ) -> str:
        fields = {**self.flags, **self.unattended, **more, "task": task, "images": images, "purpose": "chat"}
        request = request_for(self.repository, self.workspace, **fields)
        start = partial(self.call, ops.StartChat(request, _LINGER, asides))
        run = self._unless(given_up, start) if given_up else start()
        self.run, self._opened = run, True
        self.flags.update(goal=None, plan=None)  # They were this conversation's, and no later one's.
        return run

    def attach(self, run: str | None) -> None:
        self.release()
        self.unattended = {}
        self.run, self._opened, self._other_host = run, False, None
        if run and not self.glance():
            self._other_host = host_of(self.store, run)

    def open(self) -> str:
        """The run, in the host's memory and no busier than it was."""
        if self.run is None:
            return self.start(None)
        if not (self._opened and self.glance()):
            first = request_for(self.repository, self.workspace, **self.flags)
            self.call(ops.Resume(self.run, self.request() if self._opened else first, _LINGER, wake=False))
            self._opened = True
            self.flags.update(goal=None, plan=None)
            self.glance()  # It turns streaming on.
        return self.run

    def change(self, **fields: Any) -> None:
        """Other settings, for this run from its next turn and for those that follow."""
        if self.run:
            self.call(ops.Resume(self.open(), self.request(**fields), _LINGER, wake=False))
        self.flags.update(fields)

    def send(self, text: str, images: tuple[Image, ...], asides: tuple[str, ...], afresh: bool) -> None:
        """Limits cover the whole conversation, unless they are to count `afresh`."""
        run = self.open()
        if asides:
            self.call(ops.TellAsides(run, asides))
        self.call(ops.Send(run, text, images=images, request=self.request() if afresh else None))

    def go_on(self) -> None:
        self.call(ops.Resume(self.open(), self.request(), _LINGER))

    def result(self, run: str, seconds: float | None = None) -> RunResult | None:
        return self.call(ops.Wait(self.harness, run, seconds))

    def release(self) -> None:
        """A run that is working goes on."""
        if self.run and self._opened:
            with contextlib.suppress(HarnessError):  # A host that is gone holds nothing.
                self.call(ops.Release(self.run))

    def close(self) -> None:
        if self._client:
            self.release()
            self._client.close()

    def _unless(self, given_up: threading.Event, start: Callable[[], str]) -> str:
        """A start may wait minutes for a model to download. If it comes too late, its run is stopped."""
        started: Future[str] = Future()

        def attempt() -> None:
            try:
                started.set_result(start())
            except Exception as error:
                started.set_exception(error)

        def stop(_: object) -> None:
            if not started.exception():
                with contextlib.suppress(HarnessError):  # A host that is gone holds nothing.
                    self.call(ops.Stop(started.result()))
                    self.call(ops.Release(started.result()))

        threading.Thread(target=attempt, daemon=True).start()
        while not (wait([started], 0.05).done or given_up.is_set()):
            pass
        if not wait([started], _PATIENCE).done:
            started.add_done_callback(stop)
            raise HarnessError("Interrupted before the model was ready. A download that has begun goes on.")
        return started.result()

    def _notice(self, text: str) -> None:
        self._screen.show(blocks.remark(text), aside=True, close=True)

    def _confirm(self) -> Callable[[str], bool] | None:
        if not self._screen.attended:
            return None
        return lambda text: self._screen.ask(Question(text, YES_OR_NO, sudden=True)) == "y"
