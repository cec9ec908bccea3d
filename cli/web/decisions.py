"""What a reviewer does to an edit from the page. Each returns what to tell the person."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path

from harness.base.layer import Layer
from harness.base.text import printable
from harness.cli import deciding
from harness.cli import edits as view
from harness.cli.output import note
from harness.edits import decisions
from harness.edits.adoption import when_accepted
from harness.edits.edit import Edit, Refused
from harness.edits.moving import redirect
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.runtime.request import RunRequest

_REQUEST = {"opened": "Opened", "updated": "Updated", "pushed": "Open its request"}


class Decision:
    """About one edit as the person saw it, at the commit `seen`."""

    def __init__(self, repository: Repository, edit: Edit, seen: str, request: RunRequest) -> None:
        if edit.commit != seen:
            now = "" if edit.state == "pending" else f", and is {edit.state}"
            raise Refused(f"{edit.id} has changed since the page showed it{now}. Look at it again.")
        self._repository, self._edit, self._workspace = repository, edit, Path(request.workspace)
        self._request = dataclasses.replace(request, harness=str(repository.folder))

    def accept(self) -> str:
        """It never proposes: that sends text off the machine, so the person must have asked for just that."""
        outcome = when_accepted(self._repository, view.config_of(self._repository), self._edit)
        if outcome.note:
            raise Refused(outcome.note)
        return printable(f"Adopted {self._edit.header.entry}, as commit {outcome.edit.commit[:7]}.")

    def propose(self) -> str:
        from harness.features.team import branches, proposing
        from harness.service.server import InProcess

        repository, edit = self._repository, self._edit
        remote, config, said = branches.fetch(repository), view.config_of(repository), []
        with contextlib.closing(InProcess(note)) as client:
            for bundle in branches.bundles(repository, remote, [edit.id], False):
                if any(each.id == edit.id and each.commit != edit.commit for each in bundle.edits):
                    raise Refused(f"{edit.id} has changed since the page showed it. Look at it again.")
                ready = client.run(
                    proposing.prepare(client.host, self._request, config, remote, bundle, None)
                )
                try:
                    sent = proposing.send(repository, remote, ready)
                except Refused as error:
                    raise Refused(f"{edit.id} was not proposed: {str(error).rstrip('.')}.") from error
                link = sent.url and f"{_REQUEST[sent.status]}: {sent.url}"
                said += [f"Pushed {bundle.branch}.", sent.note, link]
        return printable(" ".join(filter(None, said)) or "There is nothing to propose.")

    def gate(self) -> str:
        from harness.proof.gate import gate
        from harness.service.server import InProcess

        with contextlib.closing(InProcess(note)) as client:
            report = client.run(gate(client.host, self._request, edit=self._edit))
        if not report.passed:
            raise Refused(f"The gate {report}.")
        return f"The gate {report}."

    def reword(self, files: Mapping[str, str]) -> str:
        """Gives the edit's new commit."""

        def reworded(path: str, text: str) -> str:
            if path not in files:
                return text
            # A browser's box gives every line the same ending.
            return files[path].replace("\n", "\r\n") if "\r\n" in text else files[path]

        return decisions.amend(self._repository, self._edit, reworded)

    def move(self, layer: Layer | None) -> str:
        """Gives the id of the edit that takes its place."""
        return redirect(
            self._repository, self._edit, layer or self._edit.layer, Project.at(self._workspace)
        ).id

    def reject(self, reason: str) -> str:
        (first, *stacked), closed = deciding.reject(self._repository, [self._edit], reason, self._workspace)
        others = f", with what builds on it: {', '.join(edit.id for edit in stacked)}" if stacked else ""
        return printable(f"Rejected {first.header.entry}{others}. {' '.join(closed)}".strip())

    def revert(self, reason: str) -> str:
        edit, advice = deciding.revert(self._repository, self._edit, reason, self._workspace)
        return printable(f"Reverted {edit.header.entry}. {advice}".strip())
