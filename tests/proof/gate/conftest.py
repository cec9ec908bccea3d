import dataclasses
import json
from pathlib import Path

import jsonschema
import msgspec
import pytest

import harness
from harness.edits.edit import Citation, Draft
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.entries.compile import compile_tree
from harness.entries.trees import snapshot
from harness.proof.gate import gate
from tests.support.shell import git, write

SCHEMA = json.loads((Path(harness.__file__).parent / "schemas/gate.json").read_text())


def skill(body, test=None):
    files = {
        "skills/calc/SKILL.md": "---\nname: calc\ndescription: Sums.\n---\nSums.\n",
        "skills/calc/skill.py": f"{body}\n",
    }
    return files | ({"skills/calc/tests/test_calc.py": f"import skill\n{test}\n"} if test else {})


def causes(report):
    return "\n".join(map(str, report.errors))


class Desk:
    """Makes self-edits on the bench's harness, tampers with them, and gates the result."""

    def __init__(self, bench):
        self.bench, self.folder, self.repository = bench, bench.folder, bench.repository

    def edit(self, body="Exports use semicolons.", kind="memory", name="exports", **more):
        return self._make(Draft("create", kind, name, body, "A lesson", reason="It failed.", **more))

    def update(self, name, files):
        return self._make(Draft("update", "skill", name, files=files, reason="It failed."))

    def _make(self, draft):
        author = Author(self.repository, compile_tree(self.repository, snapshot(self.repository)))
        return make_edit(author, draft, Citation(origin="a test"))

    def branch(self, start="main"):
        git(self.folder, "switch", "-qc", "work", start)

    def amend(self, files, *options):
        write(self.folder, files)
        git(self.folder, "add", "-f", "--", *files)
        git(self.folder, "commit", "-q", "--amend", *(options or ["--no-edit"]))

    def gate(self, folder=None, request=None, **scope):
        client, asked = self.bench.client, self.bench.request(**request or {})
        if folder:
            asked = dataclasses.replace(asked, harness=str(folder))
        report = client.run(gate(client.host, asked, **scope))
        jsonschema.validate(json.loads(msgspec.json.encode(report)), SCHEMA)
        return report


@pytest.fixture
def desk(bench):
    return Desk(bench)
