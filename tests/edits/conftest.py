import pytest

from harness.edits.decisions import accept
from harness.edits.edit import Draft, cite_events
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.edits.states import all_edits, find_edit
from harness.entries import trees
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.trajectory.events import Message
from tests.support.shell import git, prebuilt

NOTES = "---\ndescription: Notes\n---\n" + "".join(f"line {n}\n" for n in range(20))


class Desk:
    """A harness, and an author who sees it under the edits in `over`."""

    def __init__(self, folder):
        self.repository = Repository.open(folder)
        self.folder, self.top = self.repository.folder, self.repository.top

    def make(self, *draft, over=(), citation=None, author=None, **fields):
        tree = trees.snapshot(self.repository)
        for edit in over:
            tree = trees.overlay(self.repository, tree, edit.changes)
        compiled = compile_tree(self.repository, tree)
        seeing = Author(self.repository, compiled, pending={edit.id for edit in over}, **author or {})
        cited = citation or cite_events("r-1", [Message(seq=1, source="user", text="Use semicolons.")])
        return make_edit(seeing, Draft(*draft, **fields), cited)

    def memory(self, name="exports", body="Exports use semicolons.", **fields):
        return self.make("create", "memory", name, body, **fields)

    def accept(self, edit, **options):
        return accept(self.repository, self.now(edit), **options)

    def now(self, edit):
        return find_edit(all_edits(self.repository), edit.id)

    def git(self, *args):
        return git(self.top, *args)

    def looks(self):
        """All that belongs to the person."""
        files = {p: p.read_bytes() for p in self.top.rglob("*") if p.is_file() and ".git" not in p.parts}
        return self.git("rev-parse", "HEAD"), (self.repository.git_dir / "index").read_bytes(), files


def desk_in(top, prefix=""):
    prebuilt(
        top, {f"{prefix}harness.yaml": "format: 1\n", f"{prefix}memories/notes.md": NOTES, "a.txt": "a\n"}
    )
    return Desk(top / prefix)


@pytest.fixture
def desk(tmp_path):
    return desk_in(tmp_path / "harness")


@pytest.fixture(params=["", ".harness/"])
def either(tmp_path, request):
    return desk_in(tmp_path / "top", request.param)
