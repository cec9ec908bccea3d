"""`harness update`: upstream's changes to added entries, merged with this harness's own."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.errors import HarnessError
from harness.repo.lock import Pin
from harness.repo.repository import Repository
from harness.sharing import upstream
from harness.sharing.adding import pin_of, renames_of, take_cases
from harness.sharing.addresses import Address
from harness.sharing.draft import Draft
from harness.sharing.fixtures import within
from harness.sharing.merging import Side, difference, merge
from harness.sharing.pieces import Files, Piece, digest
from harness.sharing.references import Renames, followed
from harness.sharing.removing import named, shared_files
from harness.sharing.report import Item, Outcome, Report
from harness.sharing.upstream import Offer
from harness.text import one_line

Offers = Callable[[str, str, str], Offer]  # by URL, ref and path


def update(
    repository: Repository,
    names: Sequence[str] = (),
    *,
    to: str | None = None,
    prefer: Side | None = None,
    dry: bool = False,
) -> Report:
    """With any conflict, nothing is committed."""
    draft = Draft(repository)
    pins = named(draft, names) if names else list(draft.added.values())
    labels = {pin.label for pin in pins}
    pins += [pin for pin in draft.added.values() if labels & set(pin.serves) and pin.label not in labels]

    @functools.cache
    def offers(url: str, ref: str, path: str) -> Offer:
        return upstream.offer(Address(url, ref), upstream.fetch(Address(url, ref)), path)

    sources = {(pin.url, to or pin.ref, pin.path) for pin in pins}
    renames = {source: renames_of(draft, offers(*source)) for source in sources}
    items, moves = [], dict[tuple[str, str, str, str], list[Piece]]()
    for pin in pins:
        offer = offers(*(source := (pin.url, to or pin.ref, pin.path)))
        items.append(_update(draft, pin, offer, offers, renames[source], prefer))
        if offer.commit != pin.commit and (piece := _counterpart(offer, pin)):
            moves.setdefault((pin.url, to or pin.ref, pin.path, pin.commit), []).append(piece)
    if any(item.outcome == "conflict" for item in items):
        return Report(items)
    warnings = set()
    for (url, ref, path, commit), pieces in moves.items():
        offer, earlier = offers(url, ref, path), _earlier(offers, url, commit, path)
        known = {piece.origin for piece in (*earlier.cases, *earlier.entries)} if earlier else set()
        new = [
            p for p in (*offer.cases, *offer.entries) if p.origin not in known and not pin_of(draft, offer, p)
        ]
        items += take_cases(
            draft, offer, [piece for piece in new if piece.kind == "case"], pieces, every=False
        )
        if offered := ", ".join(piece.name for piece in new if piece.kind != "case"):
            warnings.add(f"New in {url}, and not taken without `harness add`: {one_line(offered, 300)}")
    changed = ", ".join(item.name for item in items if item.outcome != "unchanged") or "harness.lock"
    report = draft.commit(f"Update {one_line(changed, 50)} from upstream", items, gated=True, dry=dry)
    return replace(report, warnings=[*report.warnings, *sorted(warnings)])


def _update(
    draft: Draft, pin: Pin, offer: Offer, offers: Offers, renames: Renames, prefer: Side | None
) -> Item:
    piece = (found := _counterpart(offer, pin)) and followed(found, renames)
    if not piece and (broken := next((item for item in offer.left if item.origin == pin.origin), None)):
        cause = " ".join(broken.notes)
        raise HarnessError(f"{pin.origin} of {pin.url} cannot be read, so nothing was changed. {cause}")
    places = draft.fixture_places(piece, offer.address.name, pin.fixtures) if piece else {}
    theirs = piece.files(pin.name, places) if piece else {}
    if digest(theirs) == pin.hash:
        if offer.address.ref != pin.ref:
            draft.added[pin.label] = replace(pin, ref=offer.address.ref, commit=offer.commit)
        return Item("unchanged", pin.origin, pin.kind, pin.name)
    ours = draft.files_of(replace(pin, fixtures=pin.fixtures | places))
    base, notes = _base(pin, draft.files_of(pin), offers, renames)
    if dropped := [place for place in pin.fixtures.values() if place not in places.values()]:
        kept = shared_files(draft, pin, base)
        theirs = {p: base[p] for p in kept if any(within(p, f"evals/{place}") for place in dropped)} | theirs
    merged, conflict = merge(base, ours, theirs, prefer)
    if not piece and merged and pin.kind == "skill":  # half a skill is no skill
        merged = {} if prefer == "theirs" else ours
        conflict = conflict or ("" if prefer else "Changed here, and deleted upstream.")
    outcome: Outcome = "removed" if not merged else "updated" if merged == theirs else "merged"
    draft.put(ours, merged)
    if piece:
        draft.added[pin.label] = replace(
            pin,
            origin=piece.origin,
            hash=digest(piece.files(pin.name, places)),
            commit=offer.commit,
            ref=offer.address.ref,
            evidence=offer.evidence(piece),
            fixtures=places,
        )
    else:
        del draft.added[pin.label]
    notes = (f"{pin.commit[:12]} to {offer.commit[:12]}", *notes)
    return Item(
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
    if earlier and (piece := _counterpart(earlier, pin)):
        return followed(piece, renames).files(pin.name, pin.fixtures), ()
    return {}, ("The pinned commit is gone from upstream, so every difference counts as a conflict.",)


def _earlier(offers: Offers, url: str, commit: str, path: str) -> Offer | None:
    try:
        return offers(url, commit, path)
    except HarnessError:  # the source answered a moment ago, so its history was rewritten
        return None


def _counterpart(offer: Offer, pin: Pin) -> Piece | None:
    """At the same path; or, if the file has moved, the only one of that name."""
    pieces = [piece for piece in (*offer.entries, *offer.cases) if piece.kind == pin.kind]
    namesakes = [piece for piece in pieces if piece.name == pin.name]
    return next((p for p in pieces if p.origin == pin.origin), namesakes[0] if len(namesakes) == 1 else None)
