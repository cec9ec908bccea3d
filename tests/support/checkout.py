"""Pending edits and compiled harnesses, made without the second that a run's kernel takes to start."""

from dataclasses import replace

from harness.edits.edit import Draft, cite_events
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.entries import trees
from harness.entries.compile import compile_tree
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.trajectory.events import Message
from tests.support.folder import Folder
from tests.support.shell import Record, git, prebuilt

NOTES = "---\ndescription: Notes\n---\n" + "".join(f"line {n}\n" for n in range(20))
_SAID = (Message(seq=1, source="user", text="Use semicolons."),)


def compiled_at(folder):
    repository = Repository.open(folder)
    return compile_tree(repository, trees.snapshot(repository))


class Checkout(Folder):
    """Makes edits as `harness.create` and its kin do in a run. The command does all the rest."""

    def __init__(self, folder):
        self._repository, self._made = Repository.open(folder), {}
        self.folder, self.top = self._repository.folder, self._repository.top

    def make(self, *draft, over=(), events=_SAID, model=None, workspace=None, environ=None, **fields):
        """The run sees the harness under the edits in `over`, and has logged `events`."""
        repository = self._repository
        tree = trees.snapshot(repository)
        for edit in over:
            tree = trees.overlay(repository, tree, self._made[edit.id].changes)
        run = {"project": workspace and Project.at(workspace), **({"environ": environ} if environ else {})}
        author = Author(repository, compile_tree(repository, tree), pending={edit.id for edit in over}, **run)
        made = make_edit(author, Draft(*draft, **fields), replace(cite_events("r-1", events), model=model))
        self._made[made.id] = made
        return Record(id=made.id, branch=made.branch, commit=made.commit, name=made.header.name)

    def memory(self, name="exports", body="Exports use semicolons.", **fields):
        return self.make("create", "memory", name, body, **fields)

    def reword(self, edit, path, change):
        """Commit `change(text)` to the edit's branch, as its reviewer would in another worktree."""
        linked = self.top.with_name(f"{self.top.name}-linked")
        self.git("worktree", "add", "-q", linked, edit.branch)
        file = linked / self.folder.relative_to(self.top) / path
        file.write_text(change(file.read_text()))
        git(linked, "commit", "-qam", "Reword")
        self.git("worktree", "remove", linked)

    def git(self, *args):
        return git(self.top, *args)

    def looks(self):
        """All that belongs to the person."""
        files = {p: p.read_bytes() for p in self.top.rglob("*") if p.is_file() and ".git" not in p.parts}
        return self.git("rev-parse", "HEAD"), (self._repository.git_dir / "index").read_bytes(), files


def checkout_in(top, prefix=""):
    prebuilt(
        top, {f"{prefix}harness.yaml": "format: 1\n", f"{prefix}memories/notes.md": NOTES, "a.txt": "a\n"}
    )
    return Checkout(top / prefix)
