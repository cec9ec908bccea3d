"""Making a candidate's commit: by a refiner's edits, or by a merge. Neither touches HEAD or the checkout."""

import asyncio
import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from harness.git.commits import NO_HOOKS, whole, write_commit
from harness.improve.edits.adoption import FOR_A_PERSON, Outcome
from harness.improve.edits.citation import Citation
from harness.improve.edits.edit import BRANCHES, Draft, Edit, Refused
from harness.improve.edits.making import Objection, commit_edit
from harness.improve.edits.preparing import Author, Prepared, prepare_edit
from harness.improve.refine.editing import RefinerEdits
from harness.improve.refine.small import MOST
from harness.improve.rules import objection_to
from harness.repo.repository import Repository
from harness.trajectory.events import EditMade

if TYPE_CHECKING:
    from harness.runtime.run import Run
    from harness.runtime.tree import Tree


@dataclasses.dataclass(frozen=True)
class _AtCommit(Repository):
    """The repository as it would be with this commit checked out."""

    commit: str = ""

    def head(self) -> str:
        return self.commit


class CandidateEdits(RefinerEdits):
    """Edits stacked on `tip`, under `ref`. They are not pending, so no `adopt` policy sees them."""

    def __init__(self, tree: "Tree", ref: str, tip: str, made: list[Edit]) -> None:
        super().__init__(tree)
        self._ref, self._tip, self._edits = ref, tip, made

    async def restore(self, runs: Iterable[str], made: Iterable[str]) -> None:
        """A candidate holds no edit that waits for review."""

    async def catch_up(self) -> None:
        """Nobody decides on these edits while they are made."""

    async def carry_out(self, run: "Run", draft: Draft, citation: Citation) -> Outcome:
        tree = self._tree
        if len(self._edits) >= MOST:
            raise Refused(f"A refinement makes at most {MOST} edits. Finish now.")
        at_tip = _AtCommit(**vars(tree.repository), commit=self._tip)
        author = Author(at_tip, tree.view.compiled, tree.environ, self.project, (), tree.config)
        prepared = await asyncio.to_thread(prepare_edit, author, draft)
        if prepared.needs_person not in (None, "code"):
            raise Refused(f"A candidate runs before review, and {FOR_A_PERSON[prepared.needs_person or '']}.")
        objection = await objection_to(run, prepared)
        # Not in a thread: an interrupt must not fall between the commit and the move of its ref.
        edit = self._stack(author, prepared, citation, objection)
        if objection:
            run.remark(f"{edit.id} was rejected. {edit.verdict}", warning=True)
            raise Refused(f"The edit was rejected, and is not in use. {objection.reason}")
        did = edit.header
        run.record(
            EditMade(
                id=edit.id,
                commit=edit.commit,
                branch=self._ref,
                action=did.action,
                kind=did.kind,
                name=did.name,
                state="candidate",
            )
        )
        await self.use([edit])
        return Outcome(edit, "It will be measured on the cases.")

    def _stack(
        self, author: Author, prepared: Prepared, cited: Citation, objection: Objection | None
    ) -> Edit:
        edit = commit_edit(author, prepared, cited, objection)
        if objection is None:
            moves = f"update {self._ref} {edit.commit}\ndelete {BRANCHES}{edit.id}\n"
            author.repository.git(*NO_HOOKS, "update-ref", "--stdin", stdin=moves.encode())
            self._tip = edit.commit
            self._edits.append(edit)
        return edit


def merge(repository: Repository, one: str, other: str, message: str, sign: bool) -> str:
    """Raises `Refused` if both changed one entry: the result would be a text that no judge has read."""
    git = repository.git
    if both := _changed(repository, one, other) & _changed(repository, other, one):
        raise Refused(f"both changed {min(both)}")
    if (tree := git.maybe("merge-tree", "--write-tree", "--no-messages", one, other)) is None:
        raise Refused("their files conflict")
    return write_commit(git, one, whole(tree), message, sign=sign, merged=other)


def _changed(repository: Repository, tip: str, other: str) -> set[str]:
    """The entries that commits of `tip` changed, and that `other` lacks those commits of."""
    git = repository.git
    commits = git("rev-list", "--no-merges", tip, f"^{other}")
    listing = ("diff-tree", "--stdin", "--no-commit-id", "--no-renames", "--name-only", "-r", "-z")
    names = git(*listing, stdin=f"{commits}\n".encode()).split("\0")
    paths = {name.removeprefix(repository.prefix) for name in names if name}
    return {"/".join(path.split("/")[:2]) if path.startswith("skills/") else path for path in paths}
