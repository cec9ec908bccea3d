"""What an entry may be called, and where its files lie."""

import re
import unicodedata

from harness.base.errors import UsageError
from harness.base.run_settings import KINDS, Kind

FOLDERS: dict[Kind, str] = {"prompt": "prompts", "agent": "agents", "skill": "skills", "memory": "memories"}
# Where other agents keep entries, from the folder that holds `.harness/`. See `in_place`.
GUIDES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules")
IN_PLACE: dict[str, Kind] = {
    **dict.fromkeys(GUIDES, "prompt"),
    ".claude/commands": "prompt",
    ".claude/agents": "agent",
    ".claude/skills": "skill",
    ".agents/skills": "skill",
}
_PLACES = tuple(IN_PLACE)
MAX_NAME = 64
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_KIND_OF = {folder: kind for kind, folder in FOLDERS.items()}


def check_name(kind: Kind, name: str) -> None:
    """Refuse a name that a new entry may not have."""
    if kind not in KINDS:
        raise UsageError(f"{kind!r} is not a kind of entry. Use one of: {', '.join(KINDS)}.")
    if fault := _fault(kind, name):
        raise UsageError(f"{name[:80]!r} cannot name a {kind}: {fault}. Use a name such as `csv-exports`.")


def _fault(kind: Kind, name: str) -> str | None:
    if not 0 < len(name) <= MAX_NAME or len(name.encode(errors="replace")) > 240:
        return f"a name has 1 to {MAX_NAME} characters"
    if not all(unicodedata.category(char)[0] in "LMN" or char in "-_." for char in name):
        return "a name has only letters, digits, `-`, `_` and `.`"
    if not name[0].isalnum() or ".." in name or name.endswith("."):
        return "a name starts with a letter or digit, and has no `..` or final `.`"
    if _DEVICES.fullmatch(name) or name.lower() == "readme":
        return "that name is reserved"
    if kind == "skill" and (name != name.lower() or not all(part.isalnum() for part in name.split("-"))):
        return "a skill's name has only lower-case letters, digits and single hyphens"
    return None


def entry_path(kind: Kind, name: str) -> str:
    """Where a new entry's file goes, from the harness's folder."""
    return f"skills/{name}/SKILL.md" if kind == "skill" else f"{FOLDERS[kind]}/{name}.md"


def place_of(path: str) -> str | None:
    """The key of `IN_PLACE` that the path is or lies under."""
    if not path.startswith(_PLACES):  # This is asked of every entry as a run starts.
        return None
    return next((place for place in (path, "/".join(path.split("/")[:2])) if place in IN_PLACE), None)


def _as_own(path: str) -> str:
    """The path that a file in place would have in a harness's own folders."""
    if not (place := place_of(path)):
        return path
    return FOLDERS[IN_PLACE[place]] + (path.removeprefix(place) or "/guide.md")


def kind_under(path: str) -> Kind | None:
    """The kind of entry that any file there belongs to."""
    return _KIND_OF.get(_as_own(path).partition("/")[0])


def root_of(path: str) -> str:
    """The entry's file or, for any file of a skill, the skill's folder."""
    return "/".join(path.split("/")[: 3 if place_of(path) else 2]) if kind_under(path) == "skill" else path


def python_name(name: str) -> str:
    """The attribute for an entry, as in `skills.run_tests`."""
    return unicodedata.normalize("NFKC", name).replace("-", "_")


def name_of(kind: Kind, path: str) -> str:
    """An entry is named by its file, a skill by its folder, and a guide by its path.

    A command in place is named as Claude Code names it: `ops:ship` for `ops/ship.md`.
    """
    if place_of(path) in GUIDES:
        return path
    if kind == "prompt" and (place := place_of(path)):
        path = path.removeprefix(f"{place}/").replace("/", ":")
    parts = path.split("/")
    name = parts[-2] if kind == "skill" and len(parts) > 1 else parts[-1].rpartition(".")[0]
    return unicodedata.normalize("NFC", name)


def kind_of(path: str) -> Kind | None:
    """The kind of entry that this file defines, if it defines one."""
    parts = (path := _as_own(path)).split("/")
    kind, file = _KIND_OF.get(parts[0]), parts[-1].lower()
    if len(parts) < 2 or file == "readme.md" or "/." in path:
        return None
    if kind == "skill":
        return kind if len(parts) == 3 and file == "skill.md" else None
    return kind if file.endswith((".md", ".yaml", ".yml") if kind == "agent" else ".md") else None
