"""What a person does to a run. Each deed goes to whichever process hosts it."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.base.conversation import Json
from harness.base.marker import require_person
from harness.cli.working import request_for
from harness.entries.repository import Repository
from harness.service.client import Client, host_of
from harness.service.connect import connect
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
        self._store, self._notice = Store(repository.runs), notice
        self._connecting = threading.Lock()
        self._host: Client | None = None  # of the runs that nobody else has open

    def send(self, run: str, text: str, key: str | None = None) -> None:
        self._client(run).call("send", run=run, text=text, key=key and f"sent:{key}", request=self.request)

    def resume(self, run: str) -> None:
        self._client(run).call("resume", run=run, request=self.request)

    def stop(self, run: str) -> None:
        self._record("stop", run)

    def decide(self, approval: str, granted: bool, always: bool = False, reason: str = "") -> Json:
        """Whether the run is working, and so takes the answer up at once."""
        require_person("answer an approval")
        pending = pending_named(self._store, approval)
        answer = {"approval": pending.id, "granted": granted, "always": always, "note": reason}
        return self._record("decide", pending.run, **answer)

    def close(self) -> None:
        if self._host:
            self._host.close()

    def _record(self, operation: str, run: str, **args: object) -> Json:
        """It runs none of the harness's code, so it needs no trust, and no host that stays."""
        with contextlib.closing(connect(self._notice, daemon=False, having=(self._store, run))) as host:
            return host.call(operation, run=run, request=replace(self.request, trust=True), **args)

    def _client(self, run: str) -> Client:
        if owner := host_of(self._store, run):
            return owner
        with self._connecting:  # Neither view can ask about a download, so the answer is no.
            self._host = self._host or connect(self._notice, lambda _: False)
            return self._host
