import pytest

from tests.proof.evals.rig import flags
from tests.support.checkout import Checkout
from tests.support.schemas import validate
from tests.support.shell import call, git, write


def skill(body, test=None):
    files = {
        "skills/calc/SKILL.md": "---\nname: calc\ndescription: Sums.\n---\nSums.\n",
        "skills/calc/skill.py": f"{body}\n",
    }
    return files | ({"skills/calc/tests/test_calc.py": f"import skill\n{test}\n"} if test else {})


def errors(report):
    return [each for level in report.levels.values() for each in level.findings if each.severity == "error"]


def causes(report):
    return "\n".join(f"{each.path}: {each.message}" for each in errors(report))


class Gated(Checkout):
    """Makes self-edits on the bench's harness, tampers with them, and gates the result."""

    def __init__(self, bench):
        super().__init__(bench.folder)
        self.bench = bench

    def edit(self, body="Exports use semicolons.", kind="memory", name="exports", **more):
        return self.make("create", kind, name, body, "A lesson", reason="It failed.", **more)

    def update(self, name, files):
        return self.make("update", "skill", name, files=files, reason="It failed.")

    def branch(self, start="main"):
        git(self.folder, "switch", "-qc", "work", start)

    def amend(self, files, *options):
        write(self.folder, files)
        git(self.folder, "add", "-f", "--", *files)
        git(self.folder, "commit", "-q", "--amend", *(options or ["--no-edit"]))

    def gate(self, folder=None, edit=None, form="markdown", trust=True, **options):
        """The report as JSON, with its `text` in that form and the `progress` that was printed."""
        saved = self.folder.with_name("report")
        words = flags(harness=folder or self.folder, format=form, output=saved, trust=trust, **options)
        done = call(
            "gate", *([edit.id] if edit else []), *words, "-C", self.bench.workspace, "--json", expect=None
        )
        assert done.json, done.stderr
        validate(done.json, "gate")
        assert done.returncode == (0 if done.json.passed else 1)
        done.json.update(text=saved.read_text(), progress=done.stderr)
        return done.json


@pytest.fixture
def checkout(bench):
    return Gated(bench)
