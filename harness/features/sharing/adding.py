"""`harness add`: entries of another repository, copied in and pinned."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.text import count, one_line
from harness.entries.lock import Pin
from harness.entries.project import normalise
from harness.entries.repository import Repository
from harness.features.sharing import upstream
from harness.features.sharing.copies import (
    Copy,
    Renames,
    Transfer,
    Transferred,
    digest,
    needs,
    renames_among,
    with_renames,
)
from harness.features.sharing.draft import Staging
from harness.features.sharing.recognition import served_by
from harness.features.sharing.source import usable
from harness.features.sharing.upstream import Address, Offer, is_remote, parse
from harness.git.command import locate


def add(
    repository: Repository, source: str, workspace: Path, path: str | None = None, only: Sequence[str] = ()
) -> Transfer:
    draft = Staging(repository)
    address = parse(source, workspace)
    address, path = _located(address, path or address.path or None)
    offer = upstream.offer(address, upstream.fetch(address), path)
    chosen = _chosen(offer, only)
    renames = renames_of(draft, offer)
    for _ in range(len(chosen) + 1):  # An entry that follows a renamed one may then clash in its turn.
        items = [take(draft, offer, with_renames(copy, renames)) for copy in chosen]
        if (found := renames_of(draft, offer)) == renames:
            break
        draft, renames = Staging(repository), found
    else:
        raise UsageError("The names of these entries cannot be settled. Add fewer at once, with --only.")
    items = [_with_missing(draft, offer, chosen, *pair) for pair in zip(chosen, items, strict=True)]
    items += take_cases(draft, offer, offer.cases, chosen, every=not only)
    wanted = tuple(copy.origin.rpartition("/")[0] + "/" for copy in chosen if copy.kind == "skill")
    items += [item for item in offer.left if not only or item.origin.startswith((*wanted, "evals/"))]
    new = sum(item.outcome in ("added", "renamed") and item.kind != "case" for item in items)
    return draft.commit(
        f"Add {count(new, 'entry', 'entries')} from {address.name} at {offer.commit[:12]}", items
    )


def pin_of(draft: Staging, offer: Offer, copy: Copy) -> Pin | None:
    """The record of this very copy, if it was added before, under whichever `--path`."""
    where = posixpath.join(offer.path, copy.origin)
    return next(
        (
            pin
            for pin in draft.added.values()
            if posixpath.join(pin.path, pin.origin) == where
            and _identity(pin.url) == _identity(offer.address.url)
        ),
        None,
    )


def renames_of(draft: Staging, offer: Offer) -> Renames:
    source = _identity(offer.address.url)
    names = {
        posixpath.join(pin.path, pin.origin): pin.name
        for pin in draft.added.values()
        if _identity(pin.url) == source
    }
    return renames_among((p, names.get(posixpath.join(offer.path, p.origin), p.name)) for p in offer.entries)


def take(draft: Staging, offer: Offer, copy: Copy, serves: tuple[str, ...] = ()) -> Transferred:
    if (pin := pin_of(draft, offer, copy)) and draft.files_of(pin):
        moved = digest(copy.files(pin.name, pin.fixtures)) != pin.hash
        notes = ("It was added at another commit. `harness update` merges the difference.",) if moved else ()
        if serves:
            draft.added[pin.label] = replace(pin, serves=tuple(sorted({*pin.serves, *serves})))
        return Transferred("unchanged", copy.origin, pin.kind, pin.name, notes)
    if pin:
        del draft.added[pin.label]
    item, files, places = draft.place(copy, offer.address.name)
    if item.outcome == "unchanged":
        return replace(
            item, notes=("This harness has the same already, so it is not pinned to this source.",)
        )
    address, evidence = offer.address, offer.evidence(copy)
    pin = Pin(
        copy.kind, item.name, address.url, copy.origin, digest(files), offer.commit, address.ref, offer.path
    )
    draft.added[pin.label] = replace(pin, evidence=evidence, serves=serves, fixtures=places)
    return item


def take_cases(
    draft: Staging, offer: Offer, cases: list[Copy], chosen: list[Copy], every: bool
) -> list[Transferred]:
    items, renames = [], renames_of(draft, offer)
    for case in cases:
        served = [entry for entry in served_by(case, offer.entries, offer.together) if entry in chosen]
        if served or every:
            pins = (pin_of(draft, offer, entry) for entry in served)
            serves = tuple(pin.label for pin in pins if pin)
            items.append(take(draft, offer, with_renames(case, renames), serves))
    return items


def _with_missing(
    draft: Staging, offer: Offer, chosen: list[Copy], copy: Copy, item: Transferred
) -> Transferred:
    needed = needs(copy)
    notes = [
        f"It names the {other.kind} {other.name}, which was not taken. Add that to --only."
        for other in offer.entries
        if (other.kind, other.name) in needed and other not in chosen and not pin_of(draft, offer, other)
    ]
    return replace(item, notes=(*item.notes, *notes))


def _identity(url: str) -> str:
    local = url.startswith("file://") or not is_remote(url)
    return url.removeprefix("file://") if local else normalise(url)


def _located(address: Address, path: str | None) -> tuple[Address, str | None]:
    """A folder inside a local repository stands for that repository and a `--path`."""
    if path is not None:
        path = "" if posixpath.normpath(path) == "." else posixpath.normpath(path)
        if path and not usable(path):
            raise UsageError(f"--path {path!r} is not a folder inside the repository.")
    folder = Path(address.given)
    if is_remote(address.given) or not folder.is_dir() or (folder / "objects").is_dir():
        return address, path
    if not (found := locate(folder)):
        raise UsageError(f"{folder} is not in a Git repository. `harness import` takes a plain folder.")
    inner = "/".join([*folder.relative_to(found[0]).parts, *([path] if path else [])])
    return Address(str(found[0]), address.ref), inner or path


def _chosen(offer: Offer, only: Sequence[str]) -> list[Copy]:
    def names(copy: Copy) -> set[str]:
        return {
            copy.name,
            f"{copy.kind}/{copy.name}",
            copy.origin,
            copy.origin.removesuffix("/SKILL.md"),
        }

    known = {name for copy in offer.entries for name in names(copy)}
    if (unknown := [name for name in only if name not in known]) or not offer.entries:
        what = f"no entry called {', '.join(unknown)}" if unknown else "no entry that can be read"
        has = one_line(", ".join(copy.name for copy in offer.entries), 600)
        causes = [f"  {item.origin}: {' '.join(item.notes)}" for item in offer.left[:10]]
        advice = f"It has: {has}" if has else "Check the URL and `--path`."
        raise UsageError("\n".join([f"{offer.address.url} has {what}. {advice}", *causes]))
    return [copy for copy in offer.entries if not only or names(copy) & set(only)]
