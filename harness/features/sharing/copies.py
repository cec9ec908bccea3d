"""The copy of an entry or a case on its way into a harness: its files there, and what became of it."""

import hashlib
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from harness.base.conversation import Json
from harness.base.redaction import Redactor
from harness.base.run_settings import Kind
from harness.entries.documents import Unreadable, decode, decode_loosely, encode_like, load_yaml, read_text
from harness.entries.frontmatter import read_entry
from harness.entries.names import FOLDERS, MAX_NAME, entry_path, python_name
from harness.entries.splice import splice
from harness.git.commits import File

_PATH_KEYS = ("workspace", "context", "hidden", "recording")
Files = dict[str, File]
KindOrCase = Kind | Literal["case"]
ItemStatus = Literal[
    "added", "renamed", "unchanged", "updated", "merged", "conflict", "removed", "written", "left out"
]
Renames = Mapping[tuple[str, str], str]  # the name here, by the kind and the name in the source
_MENTION = re.compile(r"""(?<![\w./-])(skill|agent)s(?:\.(\w+)(?![\w-])|\[\\?["']([^"'\\\n]+))""")


@dataclass(frozen=True)
class Transferred:
    outcome: ItemStatus
    origin: str
    kind: str = ""
    name: str = ""
    notes: tuple[str, ...] = ()
    diff: str = ""  # what changed upstream
    conflict: str = ""  # the lines that both sides changed


@dataclass(frozen=True)
class Transfer:
    items: list[Transferred]
    commit: str | None = None
    untrusted: list[str] = field(default_factory=list)  # what now waits for `harness trust`
    warnings: list[str] = field(default_factory=list)


def left_out(origin: str, cause: str) -> Transferred:
    return Transferred("left out", origin, notes=(cause,))


@dataclass(frozen=True)
class Copy:
    kind: KindOrCase
    name: str
    origin: str
    text: bytes
    extra: Files = field(default_factory=dict)  # the rest of a skill's folder, or a case's fixtures
    notes: tuple[str, ...] = ()
    suffix: str = ".md"
    fixtures: tuple[str, ...] = ()  # the files and folders that a case names, from evals/

    def files(self, name: str, places: Mapping[str, str] | None = None) -> Files:
        """Its files under that name, by path from the harness's folder. `places` moves a case's fixtures."""
        if self.kind == "case":
            path, places = f"evals/{name}{self.suffix}", places or {}
            files = {path: File(with_places(self.text, path, places))}
            for fixture in self.fixtures:
                files |= self.fixture_files(fixture, places.get(fixture, fixture))
            return files
        path, text = entry_path(self.kind, name).removesuffix(".md") + self.suffix, self.text
        if name != self.name:
            entry = read_entry(self.kind, path, text)[0]
            text = (
                splice(text, path, fields={"name": name}) if entry and "name" in entry.front_matter else text
            )
        return {path: File(text)} | {f"skills/{name}/{p}": file for p, file in self.extra.items()}

    def fixture_files(self, fixture: str, place: str) -> Files:
        inside = (path for path in self.extra if within(path, fixture))
        return {f"evals/{place}{path.removeprefix(fixture)}": self.extra[path] for path in inside}


def roots(kind: KindOrCase, name: str, fixtures: Iterable[str] = ()) -> list[str]:
    """Every file and folder that it may have."""
    if kind == "case":
        return [f"evals/{place}" for place in (f"{name}.yaml", f"{name}.yml", *fixtures)]
    suffixes = {"skill": [""], "agent": [".md", ".yaml", ".yml"]}.get(kind, [".md"])
    return [f"{FOLDERS[kind]}/{name}{suffix}" for suffix in suffixes]


def digest(files: Mapping[str, File]) -> str:
    rows = (
        f"{path}\0{file.executable:d}{hashlib.sha256(file.data).hexdigest()}\0"
        for path, file in files.items()
    )
    return "sha256:" + hashlib.sha256("".join(sorted(rows)).encode(errors="replace")).hexdigest()


def slug(text: str, tail: str = "") -> str:
    """A name that any kind of entry may have. `tail` survives the cut to length."""
    words = re.sub(r"[\W_]+", "-", unicodedata.normalize("NFKC", text).lower()).strip("-") or "entry"
    words = words[: MAX_NAME - len(tail)].encode()[:180].decode(errors="ignore").strip("-") + tail
    return f"{words}-entry" if re.fullmatch(r"readme|con|prn|aux|nul|com\d|lpt\d", words) else words


def named_by(case: bytes, path: str) -> dict[str, str]:
    """Each file or folder, with the key that names it. `path` is the case's own, from the harness."""
    return {_plain(named, path): key for key, value in _given(case).items() for named in _paths(value)}


def with_places(case: bytes, path: str, places: Mapping[str, str]) -> bytes:
    """The case, pointing to where its files are in this harness."""
    folder = posixpath.dirname(f"/{path}")
    moved = {old: posixpath.relpath(f"/evals/{new}", folder) for old, new in places.items() if old != new}

    def move(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: move(item) if key == "folder" else item for key, item in value.items()}
        if isinstance(value, list):
            return [move(item) for item in value]
        return moved.get(_plain(value, path), value) if isinstance(value, str) else value

    fields = (
        {key: move(value) for key, value in _given(case).items() if move(value) != value} if moved else {}
    )
    return splice(case, path, fields=fields) if fields else case


def within(path: str, place: str) -> bool:
    return f"{path}/".startswith(f"{place}/")


def _given(case: bytes, keys: tuple[str, ...] = _PATH_KEYS) -> dict[str, Json]:
    document = load_yaml(read_text(case))
    if not isinstance(document.value, dict):
        raise Unreadable(1, "The file is not a mapping.", "")
    document.respell(document.value, keys)
    return {key: document.value[key] for key in keys if key in document.value}


def _paths(value: Json) -> list[str]:
    items = (
        [value.get("folder")] if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return [item for item in items if isinstance(item, str)]


def _plain(named: str, case: str) -> str:
    folder = posixpath.dirname(case.removeprefix("evals/"))
    return posixpath.normpath(posixpath.join(folder, named.strip().replace("\\", "/")))


def redacted(data: bytes, redactor: Redactor) -> bytes:
    try:
        return encode_like(redactor.text(decode(data)), data)
    except Unreadable:  # large, binary or in an old encoding: a key in it is still ASCII
        return redactor.text(data.decode("latin-1")).encode("latin-1")


def without_secrets(copy: Copy, redactor: Redactor) -> Copy:
    """A private file may hold a key, which a commit would keep for ever. Other files keep every byte."""
    notes = []

    def cleaned(name: str, data: bytes) -> bytes:
        if not (secret := redactor.holds_secret(decode_loosely(data))):
            return data
        notes.append(f"{name} held {secret}, which is redacted in this copy.")
        return redacted(data, redactor)

    text = cleaned("It", copy.text)
    extra = {path: replace(file, data=cleaned(path, file.data)) for path, file in copy.extra.items()}
    return replace(copy, text=text, extra=extra, notes=(*copy.notes, *notes))


def renames_among(named: Iterable[tuple[Copy, str]]) -> Renames:
    """From each copy and its name here. A name that the source itself has twice points to neither."""
    pairs = [((copy.kind, copy.name), name) for copy, name in named if copy.kind in ("skill", "agent")]
    uses = Counter(key for key, _ in pairs)
    return {key: name for key, name in pairs if name != key[1] and uses[key] == 1}


def with_renames(copy: Copy, renames: Renames) -> Copy:
    """The copy with the new names in its keys, its text and its code. A case's other files stay."""
    if not renames:
        return copy
    attributes = {(kind, python_name(old)): python_name(new) for (kind, old), new in renames.items()}

    def mention(found: re.Match[str]) -> str:
        old = found[2] or found[3]
        return found[0].removesuffix(old) + (attributes if found[2] else renames).get((found[1], old), old)

    data = encode_like(_MENTION.sub(mention, decode(copy.text)), copy.text)
    if fields := _fields(copy, renames):
        data = splice(data, _path(copy), fields=fields)
    extra, stale = dict(copy.extra), []
    for path, file in copy.extra.items():
        if (said := _MENTION.sub(mention, decode_loosely(file.data))) == decode_loosely(file.data):
            continue
        if copy.kind == "skill" and decode_loosely(file.data).encode() == file.data:
            extra[path] = replace(file, data=said.encode())
        else:
            stale.append(f"{path} still uses the old name of an entry that was renamed. Change it.")
    changed = data != copy.text or extra != copy.extra
    notes = ["It now uses the new names of the entries that were renamed."] * changed
    return replace(copy, text=data, extra=extra, notes=(*copy.notes, *notes, *stale))


def needs(copy: Copy) -> list[tuple[str, str]]:
    """The kind and name of each entry that its keys name."""
    return [(kind, name) for kind, names in _named(copy).values() for name in names]


def _fields(copy: Copy, renames: Renames) -> dict[str, Json]:
    fields: dict[str, Json] = {}
    for key, (kind, names) in _named(copy).items():
        if (new := [renames.get((kind, name), name) for name in names]) != list(names):
            fields[key] = new[0] if copy.kind == "case" else new
    return fields


def _named(copy: Copy) -> dict[str, tuple[str, tuple[str, ...]]]:
    if copy.kind != "case":
        entry = read_entry(copy.kind, _path(copy), copy.text)[0]
        return {"skills": ("skill", entry.skills or ()), "agents": ("agent", entry.agents)} if entry else {}
    agent = _given(copy.text, ("agent",)).get("agent")
    return {"agent": ("agent", (agent,))} if isinstance(agent, str) else {}


def _path(copy: Copy) -> str:
    return f"skills/{copy.name}/SKILL.md" if copy.kind == "skill" else copy.name + copy.suffix
