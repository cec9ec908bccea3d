"""The evidence file: a header, then the cited events, redacted. It never changes once it is added."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.redaction import Redactor, without_images
from harness.base.source import upgrade_advice
from harness.base.text import clip, encodable
from harness.edits.edit import Edit, Header, evidence_path, persons_words
from harness.entries.documents import decode_loosely
from harness.entries.repository import Repository
from harness.trajectory import events as ev
from harness.trajectory.event import Event, to_json
from harness.trajectory.log import from_json

FORMAT = 1
MAX_BYTES = 64_000
_PATCH_BYTES = 32_000
_STRING = 3000  # characters of one string in an event
_MISSES = 20  # events in a row that did not fit, after which the rest are not tried
_BULK = ("native", "raw_usage", "thinking", "skill_calls")
_TELLING = (ev.Message, ev.Reply, ev.CellStarted, ev.CellFinished, ev.Checked, ev.Rated, ev.StatusChanged)


@dataclass(frozen=True)
class Evidence:
    header: Header
    events: tuple[Event, ...]


def write_evidence(header: Header, events: Sequence[Event], redactor: Redactor, excerpt: bool) -> bytes:
    patch = redactor.text(header.patch)
    while len(_line(patch)) > _PATCH_BYTES:
        patch = clip(patch, min(len(patch) // 2, _PATCH_BYTES))
    # What was cut, or joined into one line, is redacted again: the gate judges it as it now reads.
    patch, summary, reason, expect = map(redactor.text, (patch, header.summary, header.reason, header.expect))
    header = dataclasses.replace(header, patch=patch, summary=summary, reason=reason, expect=expect)
    room = MAX_BYTES - len(_line(msgspec.to_builtins(header))) - 100
    kept = _excerpt(events, redactor, room) if excerpt else []
    first = msgspec.to_builtins(header) | {"events": len(kept), "left_out": len(events) - len(kept)}
    first["checksum"] = _checksum([json.loads(_line(record)) for record in (first, *kept)])
    return b"".join(map(_line, (first, *kept)))


def read_evidence(data: bytes, where: str = "The evidence") -> Evidence:
    first, *rest = _records(data, where)
    try:
        return Evidence(_header(first, where), tuple(map(from_json, rest)))
    except ValueError as error:
        raise UsageError(f"{where} has a damaged event: {error}. Restore it from Git's history.") from error


def read_header(data: bytes, where: str = "The evidence") -> Header:
    return _header(_records(data, where, 1)[0], where)


def verify_evidence(data: bytes, edit: str, sha256: str | None = None) -> list[str]:
    """What is wrong with it. `sha256` is the commit's trailer; the checksum also outlives a squash."""
    where = evidence_path(edit)
    try:
        header = read_evidence(data, where).header
    except UsageError as error:
        return [str(error)]
    if header.edit != edit:
        return [f"{where} is the evidence of another edit, {header.edit}."]
    if sha256 is not None and hashlib.sha256(data).hexdigest() != sha256:
        return [f"{where} was altered: its hash is not the one in the commit's Evidence-SHA256."]
    if _checksum(_records(data, where)) != header.checksum:
        return [f"{where} was altered: its content does not match its checksum."]
    return []


def evidence_of(repository: Repository, edit: Edit) -> Evidence:
    return read_evidence(repository.git.blobs([edit.evidence])[0] or b"", evidence_path(edit.id))


def _header(record: Json, where: str) -> Header:
    found = record.get("format") if isinstance(record, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise UsageError(f"{where} has format {found}; this version reads {FORMAT}. {upgrade_advice()}.")
    try:
        return msgspec.convert(record, Header)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}, line 1, is no header: {error}. Restore it from Git's history.") from error


def _records(data: bytes, where: str, most: int | None = None) -> list[Json]:
    text = decode_loosely(data).replace("\r\n", "\n").replace("\r", "\n")
    records = []
    for number, line in [pair for pair in enumerate(text.split("\n"), 1) if pair[1].strip()][:most]:
        try:
            records.append(json.loads(line))
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{where}, line {number}, is not JSON. Restore it from Git's history."
            ) from error
    if not records:
        raise UsageError(f"{where} is missing or empty. Restore it from Git's history.")
    return records


def _checksum(records: list[Json]) -> str:
    first = {key: value for key, value in records[0].items() if key != "checksum"}
    canonical = json.dumps([first, *records[1:]], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _line(record: Json) -> bytes:
    return encodable(json.dumps(record, ensure_ascii=False, separators=(",", ":"))).encode() + b"\n"


def _excerpt(events: Sequence[Event], redactor: Redactor, room: int) -> list[Json]:
    """When not all fit: the person's words, then failures with their code, then the latest."""
    failed = {e.call for e in events if isinstance(e, ev.CellFinished) and e.status != "ok"}

    def rank(event: Event) -> tuple[int, int]:
        broke = getattr(event, "call", None) in failed or getattr(event, "passed", None) is False
        return (
            0 if persons_words(event) else 1 if broke else 2 if isinstance(event, _TELLING) else 3,
            -event.seq,
        )

    kept, misses = {}, 0
    # The first event holds the prompt and this machine's paths, and says nothing of what happened.
    numbered = enumerate(e for e in events if not isinstance(e, ev.RunStarted))
    for place, event in sorted(numbered, key=lambda pair: rank(pair[1])):
        whole = {key: value for key, value in without_images(to_json(event)).items() if key not in _BULK}
        record = redactor.json(whole)  # before the cut, which could halve a secret
        if (clipped := _clipped(record)) != record:
            record = redactor.json(clipped)
        if (size := len(_line(record))) <= room:
            kept[place], room, misses = record, room - size, 0
        elif (misses := misses + 1) == _MISSES:
            break
    return [kept[place] for place in sorted(kept)]


def _clipped(value: Json) -> Json:
    if isinstance(value, list):
        return [_clipped(item) for item in value]
    if isinstance(value, dict):
        return {key: _clipped(item) for key, item in value.items()}
    return clip(value, _STRING) if isinstance(value, str) else value
