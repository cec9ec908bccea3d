"""Another harness's cases and evidence, and the entries that they belong to."""

import re
from collections.abc import Iterator
from contextlib import suppress

from harness.repo.documents import Unreadable, decode_loosely
from harness.repo.git import Git
from harness.repo.names import kind_of, name_of, python_name
from harness.sharing.fixtures import named_by
from harness.sharing.pieces import Files, Piece, slug
from harness.sharing.report import Item, left_out
from harness.sharing.shelf import Shelf, usable

CASE = re.compile(r"evals/([^/.][^/]*)(\.ya?ml)")
_NESTED = re.compile(r"evals/(?!fixtures/|hidden/|recordings/).+/.+\.ya?ml")


def find_cases(shelf: Shelf) -> Iterator[Piece | Item]:
    for path in filter(_NESTED.fullmatch, shelf.sizes):
        yield left_out(path, "Only cases that lie directly in evals/ come along.")
    for found in filter(None, map(CASE.fullmatch, shelf.sizes)):
        try:
            text = shelf.read(found[0]).data
            fixtures, extra = _fixtures(shelf, text)
        except Unreadable as error:
            yield left_out(found[0], str(error).strip())
            continue
        runs = re.search(r"\b(command|score|setup)[\"']?:", decode_loosely(text))
        notes = ("It runs a command when it is evaluated.",) if runs else ()
        name = found[1] if re.fullmatch(r"\w[\w-]*", found[1]) else slug(found[1])
        yield Piece("case", name, found[0], text, extra, notes, found[2], fixtures)


def _fixtures(shelf: Shelf, case: bytes) -> tuple[tuple[str, ...], Files]:
    fixtures, extra = [], Files()
    for place, key in named_by(case).items():
        if not usable(place):
            raise Unreadable(None, f"Its {key} is not inside evals/.", "")
        files = {f"{place}/{path}": file for path, file in shelf.under(f"evals/{place}/").items()}
        if f"evals/{place}" in shelf.sizes:
            files = {place: shelf.read(f"evals/{place}")}
        if files:
            fixtures.append(place)
            extra |= files
        elif key != "context":  # that may be a path inside the workspace
            raise Unreadable(None, f"Its {key}, evals/{place}, is not in the source.", "")
    return tuple(fixtures), extra


def fixtures_in(cases: list[bytes]) -> set[str]:
    found: set[str] = set()
    for case in cases:
        with suppress(Unreadable):  # a case that cannot be read names nothing
            found.update(named_by(case))
    return found


def companions(git: Git, commit: str, folder: str) -> dict[str, set[str]]:
    """By "kind/name", the cases and evidence that were committed together with an entry."""
    prefix = f"{folder}/" if folder else ""
    roots = [prefix + name for name in ("prompts", "agents", "skills", "memories", "evals", "runs/evidence")]
    log = git(
        "-c",
        "core.quotePath=false",
        "log",
        "--no-show-signature",
        "--format=%x00",
        "--name-only",
        "--no-renames",
        commit,
        "--",
        *roots,
    )
    found: dict[str, set[str]] = {}
    for change in log.split("\0"):
        paths = [line.removeprefix(prefix) for line in change.split("\n") if line]
        others = {path for path in paths if CASE.fullmatch(path) or path.startswith("runs/evidence/")}
        for path in paths if others else ():
            main = "/".join([*path.split("/")[:2], "SKILL.md"]) if path.startswith("skills/") else path
            if kind := kind_of(main):
                found.setdefault(f"{kind}/{name_of(kind, main)}", set()).update(others)
    return found


def served_by(case: Piece, entries: list[Piece], together: dict[str, set[str]]) -> list[Piece]:
    """The entries that a case names; failing that, those that it was committed with."""
    words = set(re.findall(r"[\w-]+", decode_loosely(case.text)))
    named = [e for e in entries if {e.name, python_name(e.name)} & words or f"-{e.name}-" in f"-{case.name}-"]
    return named or [e for e in entries if case.origin in together.get(f"{e.kind}/{e.name}", ())]
