"""The append-only file of a run's events, each a line of JSON."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.source import upgrade_advice
from harness.base.text import encodable
from harness.trajectory.event import FORMAT, Event, Unknown, now, to_json
from harness.trajectory.events import Known, RunStarted

FILE_NAME = "trajectory.jsonl"
AnyEvent = TypeVar("AnyEvent", bound=Event)
_TYPES: dict[str, type[Event]] = {kind.__struct_config__.tag: kind for kind in get_args(Known)}
_sync = getattr(os, "fdatasync", os.fsync)


class LogFull(HarnessError):
    """An event could not be written, so the run must not go on."""


class RunBusy(HarnessError):
    """Another process has the run open."""


@cache
def _decoder() -> "msgspec.json.Decoder[Known]":
    return msgspec.json.Decoder(Known)


def from_json(data: Json) -> Event:
    """Raises ValueError, saying what is wrong with it."""
    if not isinstance(data, dict) or not isinstance(data.get("type"), str):
        raise ValueError("it is not an object with a `type`")
    try:
        if kind := _TYPES.get(data["type"]):
            return msgspec.convert(data, kind)
        known = {"seq": data.get("seq", 0), "time": data.get("time", ""), "data": data}
        return msgspec.convert(known, Unknown)
    except msgspec.ValidationError as error:
        raise ValueError(f"it is not a valid `{data['type']}` event: {error}") from error


def encode(event: Event) -> bytes:
    """One line, with its newline."""
    try:
        return msgspec.json.encode(event.data if isinstance(event, Unknown) else event) + b"\n"
    except UnicodeEncodeError:
        return encodable(json.dumps(to_json(event), ensure_ascii=False)).encode() + b"\n"


def decode(line: bytes) -> Event:
    """Raises ValueError, saying what is wrong with it."""
    try:
        event: Event = _decoder().decode(line)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        try:
            data = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON in UTF-8 ({error})") from error
        return from_json(data)
    return event


def schema() -> dict[str, Json]:
    """The JSON Schema of one line, as published in `schemas/event.json`."""
    kinds = dict(sorted(_TYPES.items()))
    references, definitions = msgspec.json.schema_components(list(kinds.values()))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"One line of a trajectory, format {FORMAT}. Readers keep other types and keys.",
        "type": "object",
        "required": ["type", "seq", "time"],
        "allOf": [
            {"if": {"properties": {"type": {"const": tag}}}, "then": reference}
            for tag, reference in zip(kinds, references, strict=True)
        ],
        "$defs": definitions,
    }


def scan(path: Path, offset: int = 0) -> Iterator[tuple[Event, bytes]]:
    """Each event with the bytes that it takes up. A torn last line is left out; other damage is an error.

    To follow a growing log, add up those lengths and call again with the sum as `offset`.
    """
    try:
        file = path.open("rb", buffering=1 << 18)
    except OSError as error:
        raise UsageError(f"Cannot read the trajectory {path}: {error.strerror}.") from error
    with file:
        if file.read(2) in (b"\xff\xfe", b"\xfe\xff"):
            raise UsageError(f"{path} was saved as UTF-16. A trajectory is UTF-8: convert it back.")
        file.seek(offset)
        blank, last = b"", None if offset else 0
        for number, line in enumerate(file, 1):
            if line.isspace():
                blank += line
                continue
            try:
                event = decode(line)
                if last is not None and event.seq != last + 1:
                    raise ValueError(f"it is event {event.seq} where {last + 1} should be")
            except ValueError as error:
                if not line.endswith(b"\n") and b"\r" not in line[:-1]:
                    return
                where = f"{path}, line {number}" + (f" after byte {offset}" if offset else "")
                raise UsageError(f"{where} is damaged: {error}. Restore the file from a copy.") from error
            if last == 0:
                _check_first(path, event)
            last = event.seq
            yield event, blank + line if blank else line
            blank = b""


def read(path: Path) -> Iterator[Event]:
    return (event for event, _ in scan(path))


def backwards(path: Path, holding: bytes = b"") -> Iterator[tuple[Event, int]]:
    """From the end, the events whose lines hold these bytes, each with the offset after it.

    Other lines are never parsed, so this is quick in a long log. Damaged ones are passed over.
    """
    with path.open("rb") as file:
        end, span = file.seek(0, os.SEEK_END), 1 << 13
        while end:
            start = max(end - span, 0)
            file.seek(start)
            block = file.read(end - start)
            first = block.find(b"\n", 0, len(block) - 1) + 1 if start else 0
            span = min(span * 8, max(span, 1 << 20)) if first or not start else span * 2
            if start and not first:
                continue  # One line is longer than the block.
            after = start + len(block)
            for line in reversed(block[first:].splitlines(keepends=True)) if holding in block else ():
                if holding in line:
                    with contextlib.suppress(ValueError):
                        yield decode(line), after
                after -= len(line)
            end = start + first


def _check_first(path: Path, event: Event) -> None:
    if not isinstance(event, RunStarted):
        raise UsageError(f"{path} is not a trajectory: its first line is not a `run_started` event.")
    if event.format > FORMAT:
        raise UsageError(
            f"{path} has format {event.format}; this version reads {FORMAT}. {upgrade_advice()}."
        )


class Log:
    """The writing end. Whoever makes one holds the `Lock` of the family's root."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.seq = 0
        self._size = 0
        self._file: int | None = None
        self._unsynced = False

    def load(self) -> Iterator[Event]:
        """Read what is there, then set a torn last line aside, so that appending can go on."""
        line = b"\n"
        for event, line in scan(self.path):
            self.seq, self._size = event.seq, self._size + len(line)
            yield event
        with self.path.open("r+b") as file:
            file.seek(self._size)
            if (torn := file.read()).strip():
                aside = os.open(self.path.with_suffix(".torn"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                with os.fdopen(aside, "ab") as kept:
                    kept.write(torn + b"\n")
            if torn:
                file.truncate(self._size)
        if not line.endswith(b"\n"):
            self._write(b"\n")

    def append(self, event: AnyEvent) -> AnyEvent:
        """Number, time and write the event. It survives our crash; after `sync`, the machine's too."""
        event = msgspec.structs.replace(event, seq=self.seq + 1, time=now())
        self._write(encode(event))
        self.seq = event.seq
        return event

    def sync(self) -> None:
        if self._unsynced and self._file is not None:
            try:
                _sync(self._file)
            except OSError as error:
                raise self._full(error) from error
            self._unsynced = False

    def close(self) -> None:
        """Free the descriptor. A later `append` opens it again."""
        if self._file is not None:
            with contextlib.suppress(LogFull):  # Whatever was acknowledged has been synced already.
                self.sync()
            os.close(self._file)
            self._file = None

    def _write(self, line: bytes) -> None:
        try:
            if self._file is None:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            rest = memoryview(line)
            while rest:
                rest = rest[os.write(self._file, rest) :]
        except OSError as error:
            if self._file is not None:
                with contextlib.suppress(OSError):  # If this fails too, `load` sets the torn line aside.
                    os.ftruncate(self._file, self._size)
            raise self._full(error) from error
        self._size += len(line)
        self._unsynced = True

    def _full(self, error: OSError) -> LogFull:
        run = self.path.parent.name
        return LogFull(f"Cannot write {self.path}: {error.strerror}. Mend that, then `harness resume {run}`.")


class Lock:
    """Held on a root run's folder by the process that hosts its family. The system frees it on any exit."""

    def __init__(self, folder: Path) -> None:
        self._file: int | None = os.open(folder, os.O_RDONLY)
        for _ in range(20):  # `held` takes a shared lock for an instant.
            if _try_lock(self._file, fcntl.LOCK_EX):
                return
            time.sleep(0.005)
        self.release()
        raise RunBusy(
            f"Run {folder.name} is open in another process. Follow it with `harness attach`, "
            "or end it with `harness stop`."
        )

    def release(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    @staticmethod
    def held(folder: Path) -> bool:
        try:
            file = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not _try_lock(file, fcntl.LOCK_SH)
        finally:
            os.close(file)


def _try_lock(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
