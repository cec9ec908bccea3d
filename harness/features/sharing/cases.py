"""Another harness's cases and evidence, and the entries that they belong to."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from harness.entries.cases import File, may_be_case
from harness.entries.documents import Unreadable, decode_loosely
from harness.entries.entry import kind_of, name_of, python_name
from harness.features.sharing.pieces import Files, Item, Piece, left_out, named_by, slug, within
from harness.features.sharing.shelf import Shelf, usable
from harness.git.command import Git
from harness.git.history import log


def is_case(path: str) -> bool:
    return path.startswith("evals/") and may_be_case(path, File(path, "100644", ""))


def find_cases(shelf: Shelf) -> Iterator[Piece | Item]:
    paths = list(filter(is_case, shelf.sizes))
    texts = {path: file.data for path, file in zip(paths, shelf.load(paths), strict=True)}
    used = fixtures_in(texts)
    for path, text in texts.items():
        if any(within(path, f"evals/{place}") for place in used):
            continue
        try:
            fixtures, extra = _fixtures(shelf, text, path)
        except Unreadable as error:
            yield left_out(path, str(error).strip())
            continue
        runs = re.search(r"\b(command|score|setup)[\"']?:", decode_loosely(text))
        notes = ("It runs a command when it is evaluated.",) if runs else ()
        stem, _, suffix = path.removeprefix("evals/").rpartition(".")
        folder, slash, last = stem.rpartition("/")
        name = folder + slash + (last if re.fullmatch(r"\w[\w-]*", last) else slug(last))
        yield Piece("case", name, path, text, extra, notes, f".{suffix.lower()}", fixtures)


def _fixtures(shelf: Shelf, case: bytes, origin: str) -> tuple[tuple[str, ...], Files]:
    fixtures, extra = [], Files()
    for place, key in named_by(case, origin).items():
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


def fixtures_in(cases: Mapping[str, bytes]) -> set[str]:
    found: set[str] = set()
    for path, case in cases.items():
        with suppress(Unreadable):  # a case that cannot be read names nothing
            found.update(place for place in named_by(case, path) if not within(path, f"evals/{place}"))
    return found


def companions(git: Git, commit: str, folder: str) -> dict[str, set[str]]:
    """By "kind/name", the cases and evidence that were committed together with an entry."""
    prefix = f"{folder}/" if folder else ""
    roots = [prefix + name for name in ("prompts", "agents", "skills", "memories", "evals", "runs/evidence")]
    found: dict[str, set[str]] = {}
    for change in log(git, [commit], roots, files=True):
        paths = [path.removeprefix(prefix) for path in change.files]
        others = {path for path in paths if is_case(path) or path.startswith("runs/evidence/")}
        for path in paths if others else ():
            main = "/".join([*path.split("/")[:2], "SKILL.md"]) if path.startswith("skills/") else path
            if kind := kind_of(main):
                found.setdefault(f"{kind}/{name_of(kind, main)}", set()).update(others)
    return found


def served_by(case: Piece, entries: list[Piece], together: dict[str, set[str]]) -> list[Piece]:
    """The entries that a case names; failing that, those that it was committed with."""
    words = set(re.findall(r"[\w-]+", decode_loosely(case.text)))
    title = f"-{case.name.replace('/', '-')}-"
    named = [e for e in entries if {e.name, python_name(e.name)} & words or f"-{e.name}-" in title]
    return named or [e for e in entries if case.origin in together.get(f"{e.kind}/{e.name}", ())]
