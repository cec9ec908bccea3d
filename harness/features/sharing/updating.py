"""`harness update` and `harness remove`: added entries merged with upstream's changes, or taken out again."""

import difflib
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from harness.base.errors import HarnessError, UsageError
from harness.base.text import one_line
from harness.entries.lock import Pin
from harness.entries.repository import Repository
from harness.features.sharing import upstream
from harness.features.sharing.adding import pin_of, renames_of, take_cases
from harness.features.sharing.copies import (
    Copy,
    Files,
    ItemStatus,
    Renames,
    Transfer,
    Transferred,
    digest,
    roots,
    with_renames,
    within,
)
from harness.features.sharing.draft import Staging
from harness.features.sharing.recognition import fixtures_in, is_case
from harness.features.sharing.upstream import Address, Offer
from harness.git.commits import File
from harness.git.objects import merge_text

Side = Literal["ours", "theirs"]
_CONFLICT = re.compile(r"^<{7} here$.*?^>{7} upstream$", re.MULTILINE | re.DOTALL)
Offers = Callable[[str, str, str], Offer]  # by URL, ref and path


def merge(base: Files, ours: Files, theirs: Files, prefer: Side | None) -> tuple[Files, str]:
    """The merged files, and the conflicts as text. With any conflict, the files are not to be used."""
    merged: Files = {}
    conflicts = []
    for path in sorted(base.keys() | ours.keys() | theirs.keys()):
        file, conflict = _file(base.get(path), ours.get(path), theirs.get(path), prefer)
        merged |= {path: file} if file else {}
        conflicts += [f"{path}\n{conflict}"] if conflict else []
    return merged, "\n".join(conflicts)


def difference(old: Files, new: Files) -> str:
    lines: list[str] = []
    for path in sorted(old.keys() | new.keys()):
        before, after = (files[path].data if path in files else b"" for files in (old, new))
        if before != after and b"\0" not in before + after:
            sides = (data.decode(errors="replace").splitlines() for data in (before, after))
            lines += difflib.unified_diff(next(sides), next(sides), f"a/{path}", f"b/{path}", lineterm="")
        elif old.get(path) != new.get(path):
            lines.append(f"{path} changed")
    return "\n".join(lines)


def _file(
    base: File | None, ours: File | None, theirs: File | None, prefer: Side | None
) -> tuple[File | None, str]:
    if ours in (base, theirs):
        return theirs, ""
    if theirs == base:
        return ours, ""
    if not ours or not theirs:
        cause = "Changed here, and deleted upstream." if ours else "Deleted here, and changed upstream."
    else:
        here, before, upstream = (_ended_like(f.data, ours.data) if f else b"" for f in (ours, base, theirs))
        data, clean = merge_text(here, before, upstream, prefer)
        if clean:
            kept_mode = base and base.executable == theirs.executable
            return File(data, ours.executable if kept_mode else theirs.executable), ""
        text = data.decode(errors="replace").replace("\r\n", "\n")
        cause = "\n".join(_CONFLICT.findall(text)) or "Changed on both sides, and it is not text."
    return (ours if prefer == "ours" else theirs), "" if prefer else cause


def _ended_like(data: bytes, model: bytes) -> bytes:
    """An editor that changed every line's end has not changed every line."""
    if b"\0" in data or (b"\r\n" in data) == (b"\r\n" in model):
        return data
    return data.replace(b"\n", b"\r\n") if b"\r\n" in model else data.replace(b"\r\n", b"\n")


def remove(repository: Repository, names: Sequence[str]) -> Transfer:
    draft = Staging(repository)
    pins = named(draft, names)
    items = [_remove(draft, pin) for pin in pins]
    left = [pin for pin in draft.added.values() if pin.kind != "case"]
    for case in [pin for pin in draft.added.values() if pin.kind == "case"]:
        needed = any(pin.label in case.serves if case.serves else pin.url == case.url for pin in left)
        if not needed and any(pin.url == case.url for pin in pins):
            items.append(_remove(draft, case))
    return draft.commit(f"Remove {one_line(', '.join(pin.name for pin in pins), 60)}", items)


def named(draft: Staging, names: Sequence[str]) -> list[Pin]:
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


def shared_files(draft: Staging, pin: Pin, files: Files) -> set[str]:
    """Those of a case's files that another case needs too."""
    if not pin.fixtures:
        return set()
    others = [path for path in draft.paths() if is_case(path) and path not in roots(pin.kind, pin.name)]
    used = fixtures_in({path: file.data for path, file in draft.files(others).items()})
    return {path for path in files if any(within(path, f"evals/{place}") for place in used)}


def _remove(draft: Staging, pin: Pin) -> Transferred:
    files = draft.files_of(pin)
    notes = (
        ("It had local changes, which stay in Git's history.",) if files and digest(files) != pin.hash else ()
    )
    draft.put(files, {path: files[path] for path in shared_files(draft, pin, files)})
    del draft.added[pin.label]
    return Transferred("removed", pin.origin, pin.kind, pin.name, notes)


def update(
    repository: Repository,
    names: Sequence[str] = (),
    *,
    to: str | None = None,
    prefer: Side | None = None,
    dry: bool = False,
) -> Transfer:
    """With any conflict, nothing is committed."""
    draft = Staging(repository)
    pins = named(draft, names) if names else list(draft.added.values())
    labels = {pin.label for pin in pins}
    pins += [pin for pin in draft.added.values() if labels & set(pin.serves) and pin.label not in labels]

    @functools.cache
    def offers(url: str, ref: str, path: str) -> Offer:
        return upstream.offer(Address(url, ref), upstream.fetch(Address(url, ref)), path)

    sources = {(pin.url, to or pin.ref, pin.path) for pin in pins}
    renames = {source: renames_of(draft, offers(*source)) for source in sources}
    items, moves = [], dict[tuple[str, str, str, str], list[Copy]]()
    for pin in pins:
        offer = offers(*(source := (pin.url, to or pin.ref, pin.path)))
        items.append(_update(draft, pin, offer, offers, renames[source], prefer))
        if offer.commit != pin.commit and (copy := _counterpart(offer, pin)):
            moves.setdefault((pin.url, to or pin.ref, pin.path, pin.commit), []).append(copy)
    if any(item.outcome == "conflict" for item in items):
        return Transfer(items)
    warnings = set()
    for (url, ref, path, commit), copies in moves.items():
        offer, earlier = offers(url, ref, path), _earlier(offers, url, commit, path)
        known = {copy.origin for copy in (*earlier.cases, *earlier.entries)} if earlier else set()
        new = [
            p for p in (*offer.cases, *offer.entries) if p.origin not in known and not pin_of(draft, offer, p)
        ]
        items += take_cases(draft, offer, [copy for copy in new if copy.kind == "case"], copies, every=False)
        if offered := ", ".join(copy.name for copy in new if copy.kind != "case"):
            warnings.add(f"New in {url}, and not taken without `harness add`: {one_line(offered, 300)}")
    changed = ", ".join(item.name for item in items if item.outcome != "unchanged") or "harness.lock"
    report = draft.commit(f"Update {one_line(changed, 50)} from upstream", items, gated=True, dry=dry)
    return replace(report, warnings=[*report.warnings, *sorted(warnings)])


def _update(
    draft: Staging, pin: Pin, offer: Offer, offers: Offers, renames: Renames, prefer: Side | None
) -> Transferred:
    copy = (found := _counterpart(offer, pin)) and with_renames(found, renames)
    if not copy and (broken := next((item for item in offer.left if item.origin == pin.origin), None)):
        cause = " ".join(broken.notes)
        raise HarnessError(f"{pin.origin} of {pin.url} cannot be read, so nothing was changed. {cause}")
    places = draft.fixture_places(copy, offer.address.name, pin.fixtures) if copy else {}
    theirs = copy.files(pin.name, places) if copy else {}
    if digest(theirs) == pin.hash:
        if offer.address.ref != pin.ref:
            draft.added[pin.label] = replace(pin, ref=offer.address.ref, commit=offer.commit)
        return Transferred("unchanged", pin.origin, pin.kind, pin.name)
    ours = draft.files_of(replace(pin, fixtures=pin.fixtures | places))
    base, notes = _base(pin, draft.files_of(pin), offers, renames)
    if dropped := [place for place in pin.fixtures.values() if place not in places.values()]:
        kept = shared_files(draft, pin, base)
        theirs = {p: base[p] for p in kept if any(within(p, f"evals/{place}") for place in dropped)} | theirs
    merged, conflict = merge(base, ours, theirs, prefer)
    if not copy and merged and pin.kind == "skill":  # half a skill is no skill
        merged = {} if prefer == "theirs" else ours
        conflict = conflict or ("" if prefer else "Changed here, and deleted upstream.")
    outcome: ItemStatus = "removed" if not merged else "updated" if merged == theirs else "merged"
    draft.put(ours, merged)
    if copy:
        draft.added[pin.label] = replace(
            pin,
            origin=copy.origin,
            hash=digest(copy.files(pin.name, places)),
            commit=offer.commit,
            ref=offer.address.ref,
            evidence=offer.evidence(copy),
            fixtures=places,
        )
    else:
        del draft.added[pin.label]
    notes = (f"{pin.commit[:12]} to {offer.commit[:12]}", *notes)
    return Transferred(
        "conflict" if conflict else outcome,
        pin.origin,
        pin.kind,
        pin.name,
        notes,
        difference(base, theirs),
        conflict,
    )


def _base(pin: Pin, ours: Files, offers: Offers, renames: Renames) -> tuple[Files, tuple[str, ...]]:
    if digest(ours) == pin.hash:
        return ours, ()
    earlier = _earlier(offers, pin.url, pin.commit, pin.path)
    if earlier and (copy := _counterpart(earlier, pin)):
        return with_renames(copy, renames).files(pin.name, pin.fixtures), ()
    return {}, ("The pinned commit is gone from upstream, so every difference counts as a conflict.",)


def _earlier(offers: Offers, url: str, commit: str, path: str) -> Offer | None:
    try:
        return offers(url, commit, path)
    except HarnessError:  # the source answered a moment ago, so its history was rewritten
        return None


def _counterpart(offer: Offer, pin: Pin) -> Copy | None:
    """At the same path; or, if the file has moved, the only one of that name."""
    copies = [copy for copy in (*offer.entries, *offer.cases) if copy.kind == pin.kind]
    namesakes = [copy for copy in copies if copy.name == pin.name]
    return next((p for p in copies if p.origin == pin.origin), namesakes[0] if len(namesakes) == 1 else None)
