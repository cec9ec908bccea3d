"""Messaging, resuming and stopping runs, and answering their approvals, for as long as the page is served."""

import dataclasses
import threading
from pathlib import Path

from harness.cli.output import note
from harness.cli.working import request_for
from harness.conversation import Json
from harness.repo.repository import Repository
from harness.runtime.request import RunRequest
from harness.service.client import Client, host_of
from harness.service.connect import connect
from harness.text import printable
from harness.trajectory.pending import pending_approvals, pending_named, spelled_out
from harness.trajectory.store import Store


class Steering:
    def __init__(self, repository: Repository, workspace: Path, trust: bool = False) -> None:
        self._store = Store(repository.runs)
        self._asking = dataclasses.replace(request_for(repository, workspace, trust=trust), approvals=None)
        self._lock = threading.Lock()
        self._host: Client | None = None  # of the runs that nobody else has open

    def approvals(self) -> list[Json]:
        return [
            dataclasses.replace(each, subject=spelled_out(each.subject), reason=printable(each.reason))
            for each in pending_approvals(self._store)
        ]

    def send(self, run: str, text: str, key: str | None) -> None:
        request = self.request()
        self._client(run).call("send", run=run, text=text, key=key and f"sent:{key}", request=request)

    def resume(self, run: str) -> None:
        self._client(run).call("resume", run=run, request=self.request())

    def stop(self, run: str) -> None:
        """Like `decide`, it runs none of the harness's code, so it needs no trust."""
        self._client(run).call("stop", run=run, request=self.request(trust=True))

    def decide(self, approval: str, granted: bool, always: bool = False, reason: str = "") -> Json:
        """Whether the run is working, and so takes the answer up at once."""
        pending = pending_named(self._store, approval)
        answer = {"approval": pending.id, "granted": granted, "always": always, "note": reason}
        request = self.request(trust=True)
        return self._client(pending.run).call("decide", run=pending.run, request=request, **answer)

    def close(self) -> None:
        if self._host:
            self._host.close()

    def request(self, trust: bool = False) -> RunRequest:
        return dataclasses.replace(self._asking, trust=trust or self._asking.trust)

    def _client(self, run: str) -> Client:
        if owner := host_of(self._store, run):
            return owner
        with self._lock:
            self._host = self._host or connect(note)
            return self._host
