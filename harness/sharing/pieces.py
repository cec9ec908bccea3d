"""An entry or a case on its way into a harness, and the files that it has once it is there."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from harness.git.commits import File
from harness.repo.entry import FOLDERS
from harness.repo.frontmatter import read_entry
from harness.repo.names import MAX_NAME, entry_path
from harness.repo.splice import splice
from harness.settings import Kind
from harness.sharing.fixtures import with_places, within

Files = dict[str, File]
Sort = Kind | Literal["case"]


@dataclass(frozen=True)
class Piece:
    kind: Sort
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


def roots(kind: Sort, name: str, fixtures: Iterable[str] = ()) -> list[str]:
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
