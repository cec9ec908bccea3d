"""Git in a work tree that cells can write: it runs no hook and no filter, and enters no nested repository."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.git.command import NO_HOOKS, Git, filter_settings, records
from harness.git.objects import write_tree


class InertGit:
    def __init__(self, root: Path, git_dir: Path) -> None:
        self.root, self.git_dir = root, git_dir
        keys = filter_settings(Git(root, self._place(root)))
        self._filters = {key.removeprefix("filter.").rpartition(".")[0] for key in keys}
        off = ("clean=", "smudge=", "process=", "required=false")
        settings = [f"filter.{name}.{setting}" for name in self._filters for setting in off]
        settings += ["submodule.recurse=false", "core.splitIndex=false"]
        self._options = (*NO_HOOKS, *(word for setting in settings for word in ("-c", setting)))
        self.git = Git(root, (*self._options, *self._place(root)))  # It never looks for another repository.
        self.for_worktrees = Git(root, self._options)  # Git must find a new worktree's own folder.

    def changed_and_new(self, base: str | None, paths: Sequence[str]) -> tuple[list[str], list[str]]:
        """The tracked files that may differ from `base`, and the untracked ones that are not ignored."""
        against = ("--ignore-submodules=all", base or write_tree(self.git, {}))
        changed = self.git.fields("diff-index", "-z", "--name-only", *against, "--", *paths)
        new = self.git.fields("ls-files", "-z", "--others", "--exclude-standard", "--", *paths)
        return changed, [name for name in new if not name.endswith("/")]  # That is a nested repository.

    def uncommitted(self, paths: Sequence[str]) -> list[str]:
        """Unlike `changed_and_new`, it is not misled by a file that was only touched."""
        options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
        return [row[3:] for row in self.git.fields("status", *options, "--", *paths)]

    def start_tree(self, copies: Path, base: str | None) -> None:
        """`copies` is a private folder, where the next two look for files."""
        self._in(copies, "read-tree", base or "--empty")

    def filters_of(self, copies: Path, names: Iterable[str]) -> dict[str, str]:
        """The program that each file would go through, where it has one."""
        found = self._in(copies, "check-attr", "-z", "--stdin", "filter", names=names).split("\0")
        return {
            name: used for name, used in zip(found[::3], found[2::3], strict=False) if used in self._filters
        }

    def finish_tree(self, copies: Path, added: Iterable[str], removed: Iterable[str]) -> str:
        self._in(copies, "update-index", "-z", "--force-remove", "--stdin", names=removed)
        self._in(copies, "update-index", "-z", "--add", "--replace", "--stdin", names=added)
        return self._in(copies, "write-tree")

    def text_at(self, commit: str | None, path: str) -> str:
        return (commit and self.git.maybe("cat-file", "blob", f"{commit}:{path}")) or ""

    def _in(self, copies: Path, *args: str, names: Iterable[str] = ()) -> str:
        git = Git(copies, (*self._options, *self._place(copies)))
        return git(*args, stdin=records(names), env={"GIT_INDEX_FILE": f"{copies}.index"})

    def _place(self, work_tree: Path) -> tuple[str, str]:
        return f"--git-dir={self.git_dir}", f"--work-tree={work_tree}"
