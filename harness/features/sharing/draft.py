"""A change to a harness, built up in memory on top of HEAD, checked, and then committed whole.

A harness that the user made trusts its own commits, and any harness's trust in skill code is given once.
Neither was given for a stranger's code or servers, so their arrival takes trust back until it is given anew.
"""

import asyncio
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, count

from harness.base.errors import HarnessError
from harness.base.text import one_line
from harness.entries import trust
from harness.entries.check import check_tree
from harness.entries.compile import compile_tree
from harness.entries.documents import Unreadable
from harness.entries.entry import Compiled, Problem
from harness.entries.lock import LOCK, Lock, Pin, lock_at, parse_lock, write_lock
from harness.entries.names import kind_of, python_name
from harness.entries.repository import COMPILED_PATHS, Repository
from harness.entries.trees import tree_at
from harness.features.sharing.copies import Copy, Files, Transfer, Transferred, roots, slug
from harness.git.commits import File, write_commit
from harness.git.landing import Checkout, NotLanded, checkout, settled_head
from harness.git.objects import listed

_LISTED = 100  # items in a commit's message


def _new_powers(before: Compiled, after: Compiled) -> tuple[list[str], bool]:
    """In words, what `after` asks for that `before` did not; and whether skill code is part of that."""
    known, had = {(entry.name, entry.oid) for entry in before.entries}, trust.powers(before)
    code = tuple(entry for entry in after.entries if entry.code and (entry.name, entry.oid) not in known)
    rest = replace(after, entries=tuple(entry for entry in after.entries if not entry.code))
    words = [f"run the code of the skill {entry.name}" for entry in code]
    return words + [power for power in trust.powers(rest) if power not in had], bool(code)


def new_errors(repository: Repository, base_commit: str, head_commit: str, gated: bool = False) -> list[str]:
    """The errors that `head_commit` brings. One that the harness had before is not held against it.

    With `gated`, sound files must also pass the gate's static and replay levels.
    """

    def errors(commit: str) -> dict[tuple[str, str], Problem]:
        problems = check_tree(repository, tree_at(repository, commit))[1]
        return {(p.path, re.sub(r"[\d,]+", "", p.cause)): p for p in problems if p.severity == "error"}

    known = errors(base_commit)
    found = [str(problem) for key, problem in errors(head_commit).items() if key not in known]
    return found or (_gate_errors(repository, base_commit, head_commit) if gated else [])


def _gate_errors(repository: Repository, base: str, head: str) -> list[str]:
    from harness.proof.gate.change import Base, Change
    from harness.proof.gate.gating import static_level
    from harness.proof.gate.pinned_runs import replay_level
    from harness.proof.gate.static import provenance
    from harness.runtime.request import RunRequest

    change = Change(repository, Base(base, base, "HEAD"), head)
    request = RunRequest(str(repository.folder), str(repository.folder), dict(os.environ))
    static = asyncio.run(static_level(change, provenance(change), request))
    new = [error for error in static.errors if not error.inherited]
    return [str(error) for error in new or replay_level(change, request).errors]


class Staging:
    def __init__(self, repository: Repository) -> None:
        if (base := settled_head(repository.git)) is None:
            raise HarnessError(f"{repository.top} has no commit yet. Commit the harness, then try again.")
        self.repository, self.base = repository, base
        tree = tree_at(repository, self.base)
        self._compiled = compile_tree(repository, tree, strict=False)
        self.config = self._compiled.config
        self._lock = lock_at(repository, tree)
        self.added = {pin.label: pin for pin in self._lock.added}
        self.imported = {pin.label: pin for pin in self._lock.imported}
        self._changes: dict[str, File | None] = {}
        self._committed: dict[str, tuple[str, str]] = {}
        self._paths: dict[str, set[str]] = {}  # by the folded name of each file and folder above them
        prefix = repository.prefix
        tops = [prefix + name for name in (*COMPILED_PATHS, "evals")]
        for path, blob in listed(repository.git, self.base, tops).items():
            self._committed[path.removeprefix(prefix)] = blob
            self._index(path.removeprefix(prefix))

    def files(self, places: Iterable[str]) -> Files:
        """What is now at or under these paths, or under any that would clash with them."""
        paths = sorted({path for place in places for path in self._paths.get(_folded(place), ())})
        old = [path for path in paths if path not in self._changes]
        blobs = self.repository.git.blobs(self._committed[path][1] for path in old)
        found = {
            p: File(b or b"", self._committed[p][0] == "100755") for p, b in zip(old, blobs, strict=True)
        }
        return found | {path: file for path in paths if (file := self._changes.get(path))}

    def files_of(self, pin: Pin) -> Files:
        """Under its exact name: a neighbour whose name only clashes with it is not part of it."""
        places = roots(pin.kind, pin.name, pin.fixtures.values())
        starts = tuple(f"{place}/" for place in places)
        return {path: file for path, file in self.files(places).items() if f"{path}/".startswith(starts)}

    def paths(self) -> list[str]:
        return [path for path in self._committed | self._changes if self._changes.get(path, True)]

    def put(self, old: Files, new: Files) -> None:
        for path in old.keys() | new.keys():
            if old.get(path) != new.get(path):
                self._changes[path] = new.get(path)
                self._index(path)

    def place(self, copy: Copy, source: str) -> tuple[Transferred, Files, dict[str, str]]:
        """Put it under the first name that is free or has the same files. Fixtures get places too."""
        places = self.fixture_places(copy, source, {})
        for name in _choices(copy.name, source):
            files, there = copy.files(name, places), self.files(roots(copy.kind, name))
            whole = self.files(roots(copy.kind, name, places.values())) if places else there
            if whole == files:
                return Transferred("unchanged", copy.origin, copy.kind, name), files, places
            if not there and f"{copy.kind}/{name}" not in self.added:
                break
        self.put(whole, files)
        if name == copy.name:
            return Transferred("added", copy.origin, copy.kind, name, copy.notes), files, places
        clash = f"Another {copy.kind} is called {copy.name}, and keeps the name."
        return Transferred("renamed", copy.origin, copy.kind, name, (clash, *copy.notes)), files, places

    def commit(
        self, subject: str, items: list[Transferred], *, gated: bool = False, dry: bool = False
    ) -> Transfer:
        """With `gated`, a new error stops it; otherwise it is a warning."""
        repository = self.repository
        lock = Lock(tuple(self.added.values()), tuple(self.imported.values()), self._lock.unknown)
        if (written := write_lock(lock)) != write_lock(self._lock):
            try:
                parse_lock(written)
            except Unreadable as error:
                raise HarnessError(
                    f"{LOCK} cannot list so many entries. Take fewer. {error.cause}"
                ) from error
            self.put(self.files([LOCK]), {LOCK: File(written)})
        names = "".join([*self._changes, *(pin.label for pin in (*self._lock.added, *self._lock.imported))])
        if sys.getfilesystemencoding() != "utf-8" and not names.isascii():
            raise HarnessError("This locale cannot spell the names of these files. Set PYTHONUTF8=1.")
        if not self._changes:
            return Transfer(items)
        git, prefix = repository.git, repository.prefix
        files = {prefix + path: file.content if file else None for path, file in self._changes.items()}
        commit = write_commit(git, self.base, files, _message(subject, items), sign=self.config.sign)
        skills = {prefix + "/".join(p.split("/")[:2]) for p in self._changes if p.startswith("skills/")}
        with self._checkout() as here:
            here.check(commit, skills)
        errors = new_errors(repository, self.base, commit, gated)
        if errors and gated:
            raise HarnessError(
                "\n  ".join(["The result does not pass the gate, so nothing was changed:", *errors])
            )
        after = compile_tree(repository, tree_at(repository, commit), strict=False)
        powers, code = _new_powers(self._compiled, after)
        report = Transfer(items, None, powers, errors)
        if dry:
            return report
        if powers:  # Before the new files are in place, so that no run can use them meanwhile.
            trust.withhold(repository, self._compiled, after, code)
        with self._checkout() as here:
            here.land(commit, "harness: share")
        if errors:
            undo = f"`git revert {commit[:12]}` undoes this, so that you can take only a part."
            errors = [*errors, f"`harness check` and the gate fail until that is mended. {undo}"]
        return replace(report, commit=commit, warnings=errors)

    def fixture_places(self, case: Copy, source: str, known: dict[str, str]) -> dict[str, str]:
        """One whose place holds something else goes under fixtures/SOURCE/, and so keeps its own name."""

        def place(fixture: str) -> str:
            folders = (slug(source, "" if n == 1 else f"-{n}") for n in count(1))
            others = (f"fixtures/{folder}/{fixture.removeprefix('fixtures/')}" for folder in folders)
            return next(
                choice
                for choice in chain([fixture], others)
                if self.files([f"evals/{choice}"]) in ({}, case.fixture_files(fixture, choice))
            )

        return {fixture: known.get(fixture) or place(fixture) for fixture in case.fixtures}

    @contextmanager
    def _checkout(self) -> Iterator[Checkout]:
        with checkout(self.repository.git) as here:
            if here.head != self.base:
                raise NotLanded(f"another commit was made in {self.repository.top} meanwhile. Try again")
            yield here

    def _index(self, path: str) -> None:
        parts = path.split("/")
        for depth in range(1, len(parts) + 1):
            self._paths.setdefault(_folded("/".join(parts[:depth])), set()).add(path)
        if kind_of(path) not in (None, "skill"):  # in a subfolder, an entry still takes its name
            self._paths.setdefault(_folded(f"{parts[0]}/{parts[-1]}"), set()).add(path)


def _folded(path: str) -> str:
    return python_name(path).casefold()


def _choices(name: str, source: str) -> Iterator[str]:
    yield name
    tail = f"-{slug(source)[:24].strip('-')}"
    folder, slash, last = name.rpartition("/")  # a case stays in its folder, from which it names its files
    yield from (folder + slash + slug(last, tail if n == 1 else f"{tail}-{n}") for n in count(1))


def _message(subject: str, items: list[Transferred]) -> str:
    done = [item for item in items if item.outcome not in ("unchanged", "left out")]
    lines = [one_line(f"{i.outcome} {i.kind}/{i.name} ({i.origin})", 200) for i in done[:_LISTED]]
    more = [f"and {len(done) - _LISTED} more, listed in {LOCK}"] if len(done) > _LISTED else []
    return "\n".join([one_line(subject, 100), "", *lines, *more, ""]).replace("\0", "")
