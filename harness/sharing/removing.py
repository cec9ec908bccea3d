"""`harness remove`: added entries taken out again, with the cases that came for them."""

from collections.abc import Sequence

from harness.errors import UsageError
from harness.repo.lock import Pin
from harness.repo.repository import Repository
from harness.sharing.addresses import Address
from harness.sharing.cases import fixtures_in, is_case
from harness.sharing.draft import Draft
from harness.sharing.fixtures import within
from harness.sharing.pieces import Files, digest, roots
from harness.sharing.report import Item, Report
from harness.text import one_line


def remove(repository: Repository, names: Sequence[str]) -> Report:
    draft = Draft(repository)
    pins = named(draft, names)
    items = [_remove(draft, pin) for pin in pins]
    left = [pin for pin in draft.added.values() if pin.kind != "case"]
    for case in [pin for pin in draft.added.values() if pin.kind == "case"]:
        needed = any(pin.label in case.serves if case.serves else pin.url == case.url for pin in left)
        if not needed and any(pin.url == case.url for pin in pins):
            items.append(_remove(draft, case))
    return draft.commit(f"Remove {one_line(', '.join(pin.name for pin in pins), 60)}", items)


def named(draft: Draft, names: Sequence[str]) -> list[Pin]:
    """Each name is an added entry's, `kind/name`, or a source's URL or last part."""
    found: dict[str, Pin] = {}
    pins = list(draft.added.values())
    for name in names:
        exact = [pin for pin in pins if name in (pin.name, pin.label)]
        exact = [pin for pin in exact if pin.kind != "case"] or exact
        if len(exact) > 1:
            raise UsageError(f"{name} could be {' or '.join(pin.label for pin in exact)}. Say which.")
        if not (matching := exact or [p for p in pins if name.rstrip("/") in (p.url, Address(p.url).name)]):
            has = one_line(", ".join(pin.label for pin in pins), 600) or "nothing"
            raise UsageError(f"{name!r} was not brought in by `harness add`, which added: {has}")
        found |= {pin.label: pin for pin in matching}
    return list(found.values())


def shared_files(draft: Draft, pin: Pin, files: Files) -> set[str]:
    """Those of a case's files that another case needs too."""
    if not pin.fixtures:
        return set()
    others = [path for path in draft.paths() if is_case(path) and path not in roots(pin.kind, pin.name)]
    used = fixtures_in({path: file.data for path, file in draft.files(others).items()})
    return {path for path in files if any(within(path, f"evals/{place}") for place in used)}


def _remove(draft: Draft, pin: Pin) -> Item:
    files = draft.files_of(pin)
    notes = (
        ("It had local changes, which stay in Git's history.",) if files and digest(files) != pin.hash else ()
    )
    draft.put(files, {path: files[path] for path in shared_files(draft, pin, files)})
    del draft.added[pin.label]
    return Item("removed", pin.origin, pin.kind, pin.name, notes)
