"""A project's instructions for agents, read as Claude Code and Codex read them, with what they import."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.base.env_files import is_env_file
from harness.entries import authorship, exported
from harness.entries.documents import Unreadable, decode_loosely
from harness.entries.frontmatter import read_header, split
from harness.entries.project import Project, matcher

NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
RULES = ".claude/rules"
_HOPS, _MOST_FILES = 4, 200
_FENCED = r"^[ \t]*(?P<fence>`{3,}|~{3,}).*?(?:^[ \t]*(?P=fence)|\Z)"
_COMMENTS = re.compile(rf"(?P<kept>{_FENCED})|^ {{0,3}}<!--.*?(?:-->\n?|\Z)", re.DOTALL | re.MULTILINE)
_NO_PROSE = re.compile(rf"{_FENCED}|`[^`\n]*`|<!--.*?-->", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?:^|(?<=[\s*_]))@((?:\\ |[^\s#])+)")


class Guide(msgspec.Struct, frozen=True):
    name: str  # its path from the project's top
    text: str = ""  # for an unreviewed one, what a person last committed
    unreviewed: bool = False
    fault: str = ""  # why it is not used

    @property
    def warning(self) -> str:
        if not self.unreviewed:
            return self.fault and f"{self.name} is not loaded: {self.fault}."
        return authorship.warning(self.name, bool(self.text))


def find_guides(project: Project, workspace: Path, worked_on: Sequence[Path] = ()) -> list[Guide]:
    """Those of each folder from the project's top down to the workspace, and to each path in `worked_on`."""
    reading = _Reading(project, worked_on)
    for path in (workspace.resolve(), *worked_on):
        for folder in reversed((path, *path.parents)):
            if folder.is_relative_to(project.root):
                reading.folder(folder)
    return reading.guides


def render(guides: Iterable[Guide], room: int) -> str:
    """In `room` bytes. The last, which is the nearest, gets room first."""
    sections = []
    for guide in reversed(list(guides)):
        if (data := guide.text.encode()).strip():
            cut = f"\n[Cut here. Read {guide.name} for the rest.]" if len(data) > room else ""
            sections.append(f"# {guide.name}\n{data[:room].decode(errors='ignore').strip()}{cut}".strip())
            room = max(room - len(data), 0)
    return "\n\n".join(reversed(sections))


class _Reading:
    def __init__(self, project: Project, worked_on: Sequence[Path]) -> None:
        self._project, self._worked_on = project, worked_on
        self._seen: set[Path] = set()
        self.guides: list[Guide] = []

    def folder(self, folder: Path) -> None:
        if folder in self._seen:
            return
        self._seen.add(folder)
        copies = exported.under(folder) if os.path.isdir(folder / RULES) else ()  # noqa: PTH112 (never raises)
        for path in (*(folder / name for name in NAMES), *_rules(folder / RULES)):
            if os.path.isfile(path) and path not in copies:  # noqa: PTH113 (it never raises)
                self._file(path, folder, 0)

    def _file(self, path: Path, folder: Path, hops: int) -> None:
        project, real = self._project, path.resolve()
        name = os.path.relpath(path, project.root)
        if real in self._seen:
            return None
        if fault := self._fault(real, hops):
            return self.guides.append(Guide(name, fault=fault))
        try:
            data = authorship.read(path)
        except OSError as error:
            return self.guides.append(Guide(name, fault=f"it cannot be read ({error.strerror})"))
        if b"\0" in data and not data.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")):
            return self.guides.append(Guide(name, fault="it is not text"))
        used = authorship.reviewed_version(project.root, project.git_dirs[-1:], path, data)
        globs, text = _parts(decode_loosely(used))
        if globs and path.is_relative_to(folder / RULES) and not self._fits(globs, folder):
            return None
        self._seen.add(real)
        repeated = any(text == guide.text for guide in self.guides)
        self.guides.append(Guide(name, "" if repeated else text, unreviewed=used != data))
        for imported in imports_in(text, path.parent):
            self._file(imported, folder, hops + 1)

    def _fault(self, real: Path, hops: int) -> str:
        # Such a link or import could send any file of the user's to the model.
        if not real.is_relative_to(self._project.root):
            return "it is outside the project"
        if is_env_file(real) or ".git" in real.relative_to(self._project.root).parts:
            return "such a file may hold secrets"
        if hops > _HOPS:
            return f"imports are followed only {_HOPS} deep"
        return f"only {_MOST_FILES} such files are read" if len(self.guides) >= _MOST_FILES else ""

    def _fits(self, globs: list[str], folder: Path) -> bool:
        inside = (path.relative_to(folder).as_posix() for path in self._worked_on if folder in path.parents)
        return any(map(matcher(globs), inside))


def _rules(folder: Path) -> list[Path]:
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path for path in found if path.suffix == ".md")


def _parts(text: str) -> tuple[list[str], str]:
    """The `paths` of its front matter, and what a model is to read."""
    globs: object = None
    with suppress(Unreadable):  # What looks like front matter and is none stays in the text.
        _, header, _, body = split(text.replace("\r\n", "\n"))
        globs, text = read_header(header, 2)[0].value.get("paths"), body
    own = exported.BLOCK.sub("", text).partition(exported.BEGIN)[0]  # The block's end may be cut off.
    listed = re.split(r",\s*(?![^{]*})", globs) if isinstance(globs, str) else globs
    shown = _COMMENTS.sub(lambda found: found["kept"] or "", own).strip()
    return [str(glob) for glob in listed] if isinstance(listed, list) else [], shown


def imports_in(text: str, folder: Path) -> Iterator[Path]:
    for written in _IMPORT.findall(_NO_PROSE.sub(" ", text)):
        whole = written.replace("\\ ", " ")
        paths = (folder / os.path.expanduser(name) for name in (whole, whole.rstrip(".,;:!?)*_")))  # noqa: PTH111
        if path := next(filter(os.path.isfile, paths), None):
            yield Path(os.path.normpath(path))
