"""An entry or a case on its way into a harness, and the files that it has once it is there."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from harness.repo.committing import File
from harness.repo.entry import FOLDERS
from harness.repo.frontmatter import read_entry
from harness.repo.names import MAX_NAME, entry_path
from harness.repo.splice import splice
from harness.settings import Kind

Files = dict[str, File]
Sort = Kind | Literal["case"]


@dataclass(frozen=True)
class Piece:
    kind: Sort
    name: str
    origin: str
    text: bytes
    extra: Files = field(default_factory=dict)  # the rest of a skill's folder, or a case's fixture
    notes: tuple[str, ...] = ()
    suffix: str = ".md"
    fixture: str = ""

    def files(self, name: str, fixture: str = "") -> Files:
        """Its files under that name, by path from the harness's folder."""
        if self.kind == "case":
            path, fixture = f"evals/{name}{self.suffix}", fixture or self.fixture
            text = (
                self.text
                if fixture == self.fixture
                else splice(self.text, path, fields={"workspace": fixture})
            )
            return {path: File(text)} | {f"evals/{fixture}/{p}": file for p, file in self.extra.items()}
        path, text = entry_path(self.kind, name).removesuffix(".md") + self.suffix, self.text
        if name != self.name:
            entry = read_entry(self.kind, path, text)[0]
            text = (
                splice(text, path, fields={"name": name}) if entry and "name" in entry.front_matter else text
            )
        return {path: File(text)} | {f"skills/{name}/{p}": file for p, file in self.extra.items()}


def roots(kind: Sort, name: str, fixture: str = "") -> list[str]:
    """Every file and folder that it may have."""
    if kind == "case":
        return [f"evals/{name}.yaml", f"evals/{name}.yml", *([f"evals/{fixture}"] if fixture else [])]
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
