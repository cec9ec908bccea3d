"""What a person can do to an agent from the view. Each goes to whichever process hosts the run."""

import contextlib
import threading
from dataclasses import replace
from pathlib import Path

from harness.cli.working import request_for
from harness.repo.repository import Repository
from harness.runtime.marker import require_person
from harness.service.client import Client, host_of
from harness.service.connect import connect
from harness.trajectory.pending import Pending
from harness.trajectory.store import Store


class Actions:
    def __init__(self, repository: Repository, workspace: Path, trust: bool) -> None:
        self._store, self._trust = Store(repository.runs), trust
        self._request = replace(request_for(repository, workspace), approvals=None)
        self._client: Client | None = None
        self._connecting = threading.Lock()

    def message(self, run: str, text: str) -> None:
        self._host(run).call("send", run=run, text=text, request=replace(self._request, trust=self._trust))

    def stop(self, run: str) -> None:
        self._record("stop", run)

    def decide(self, pending: Pending, granted: bool, always: bool) -> None:
        require_person("answer an approval")
        self._record("decide", pending.run, approval=pending.id, granted=granted, always=always)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _record(self, operation: str, run: str, **args: object) -> None:
        """It runs none of the harness's code, so it needs no trust, and no host that stays."""
        with contextlib.closing(connect(lambda _: None, daemon=False, having=(self._store, run))) as host:
            host.call(operation, run=run, request=replace(self._request, trust=True), **args)

    def _host(self, run: str) -> Client:
        if owner := host_of(self._store, run):
            return owner
        with self._connecting:
            self._client = self._client or connect(lambda _: None, lambda _: False)
        return self._client
