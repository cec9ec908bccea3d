"""The one way to write a commit. It uses no index, no work tree and no hooks."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from harness.base.text import encodable
from harness.git.command import NO_HOOKS, Git
from harness.git.objects import EXECUTABLE, FILE, FOLDER, quoted
from harness.git.refs import RefUpdate, update_refs

Content: TypeAlias = tuple[str, bytes | str] | None  # a mode with the bytes or a blob's id; None deletes
_UNNAMED = "refs/harness/unnamed"  # fast-import needs a name to build under; this one is never written


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False

    @property
    def content(self) -> Content:
        return EXECUTABLE if self.executable else FILE, self.data


def whole(tree: str) -> dict[str, Content]:
    """The `files` of a commit that holds just this tree."""
    return {"": (FOLDER, tree)}


def write_commit(
    git: Git,
    parent: str | None,
    files: Mapping[str, Content],
    message: str,
    *,
    ref: str | None = None,
    sign: bool = False,
    author: str | None = None,
    committer: str | None = None,
    merged: str | None = None,
) -> str:
    """A commit of `parent`'s files with these changed. Paths are from the top, and a `ref` must be new.

    `merged` is a second parent. `author` and `committer` have the form `Name <address> SECONDS +0000`.
    """
    if sign:
        unsigned = write_commit(git, parent, files, message)
        parents = [word for each in (parent, merged) if each for word in ("-p", each)]
        arguments = ("commit-tree", "-S", *parents, f"{unsigned}^{{tree}}")
        commit = git(*arguments, stdin=encodable(message).encode(), env=git.identity())
        if ref:
            update_refs(git, RefUpdate(ref, commit, ""))
        return commit
    now = f"{int(time.time())} {time.strftime('%z')}"
    committer = committer or f"{git.committer() or 'Git Harness <harness@localhost>'} {now}"
    stream = [
        os.fsencode(f"commit {ref or _UNNAMED}\nmark :1\nauthor {author or committer}\n"),
        os.fsencode(f"committer {committer}\n"),
        _data(encodable(message).replace("\0", "").encode()),
        *(f"{word} {each}\n".encode() for word, each in (("from", parent), ("merge", merged)) if each),
    ]
    for path, content in sorted(files.items(), key=lambda item: item[1] is not None):
        if content is None:
            stream.append(b"D %b\n" % quoted(path))
        elif isinstance(content[1], bytes):
            stream.append(b"M %b inline %b\n%b" % (content[0].encode(), quoted(path), _data(content[1])))
        else:
            stream.append(b"M %b %b %b\n" % (content[0].encode(), content[1].encode(), quoted(path)))
    stream.append(b"\nget-mark :1\n" + (b"" if ref else f"reset {_UNNAMED}\n\n".encode()) + b"done\n")
    return git(*NO_HOOKS, "fast-import", "--quiet", "--done", stdin=b"".join(stream))


def _data(data: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(data), data)
