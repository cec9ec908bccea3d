"""What a person does to a run. Each action goes to whichever process hosts it."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.base.marker import require_person
from harness.cli.working import request_for
from harness.entries.repository import Repository
from harness.service import operations as ops
from harness.service.client import Client, connect, host_of
from harness.service.operations import Result
from harness.trajectory.store import Store, pending_named


class Steering:
    def __init__(
        self,
        repository: Repository,
        workspace: Path,
        trust: bool = False,
        notice: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.request = replace(request_for(repository, workspace, trust=trust), approvals=None)
        self._going_on = replace(
            self.request, own_environ=True
        )  # A view is not the shell that a run came from.
        # Stopping and deciding run none of the harness's code, so they need no trust.
        self._trusted = replace(self.request, trust=True)
        self._store, self._notice = Store(repository.runs), notice
        self._connecting = threading.Lock()
        self._host: Client | None = None  # of the runs that nobody else has open

    def send(self, run: str, text: str, key: str | None = None) -> None:
        self._client(run).call(ops.Send(run, text, key=key and f"sent:{key}", request=self._going_on))

    def resume(self, run: str) -> None:
        self._client(run).call(ops.Resume(run, self._going_on))

    def stop(self, run: str) -> None:
        self._record(run, ops.Stop(run, self._trusted))

    def decide(
        self, approval: str, granted: bool, always: bool = False, reason: str = "", prefix: str = ""
    ) -> bool:
        """Whether the run is working, and so takes the answer up at once."""
        require_person("answer an approval")
        pending = pending_named(self._store, approval)
        return self._record(
            pending.run, ops.Decide(pending.run, pending.id, granted, always, reason, self._trusted, prefix)
        )

    def close(self) -> None:
        if self._host:
            self._host.close()

    def _record(self, run: str, operation: ops.Operation[Result]) -> Result:
        """It only writes to the run's log, so it needs no host that stays."""
        with contextlib.closing(connect(self._notice, daemon=False, having=(self._store, run))) as host:
            return host.call(operation)

    def _client(self, run: str) -> Client:
        if owner := host_of(self._store, run):
            return owner
        with self._connecting:  # Neither view can ask about a download, so the answer is no.
            self._host = self._host or connect(self._notice, lambda _: False)
            return self._host
