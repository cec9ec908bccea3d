"""Finding the entries, cases and MCP servers in a source, whichever tool they were written for."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.run_settings import Kind
from harness.base.text import one_line
from harness.entries.cases import File, may_be_case
from harness.entries.compile import signatures
from harness.entries.documents import Unreadable, decode_loosely, read_text
from harness.entries.exported import BLOCK
from harness.entries.frontmatter import read_header, split
from harness.entries.names import check_name, kind_of, name_of, place_of, python_name
from harness.entries.repository import CONFIG
from harness.features.sharing import conversions
from harness.features.sharing.belongings import merged, with_plugin_files
from harness.features.sharing.copies import Copy, Files, Transferred, left_out, named_by, slug, within
from harness.features.sharing.source import Source, usable
from harness.git.command import Git
from harness.git.history import log

_TOOLS = frozenset({".claude", ".cursor", ".opencode", "opencode", ".agents", ".codex"})
_FOLDERS = {
    **dict.fromkeys(("agents", "agent"), "agent"),
    **dict.fromkeys(("commands", "command"), "command"),
    **dict.fromkeys(("memory", "memories", "agent-memory"), "memory"),
    "rules": "rule",
}
_GUIDES = ("CLAUDE.md", "AGENTS.md")
_SETTINGS = ("hooks.json", "settings.json", "settings.local.json")
_STRING = r'("(?>(?:[^"\\]|\\.)*)"?)'
_INDEX_LINE = re.compile(r"\s*(#.*|[-*] *\[[^\]]*\]\([^)]*\.md\).*)?")


@dataclass(frozen=True)
class Servers:
    """A file's MCP servers, as they were written."""

    origin: str
    given: dict[str, Json]


@dataclass(frozen=True)
class Contents:
    copies: list[Copy]
    servers: list[Servers]
    left: list[Transferred]


def recognise(source: Source) -> Contents:
    """A harness's entries are taken as they are; all else is converted."""
    found: list[Copy | Servers | Transferred] = []
    skills = [
        path.removesuffix(path[-8:]) for path in source.sizes if path.rpartition("/")[2].lower() == "skill.md"
    ]
    # A skill inside another's folder is one of its files, unless the outer one is the whole source.
    folders = set(skills) - ({""} if len(skills) > 1 else set())
    for path in source.sizes:
        outer = next((folder for folder in _above(path) if folder in folders), None)
        if outer is not None and path[len(outer) :].lower() != "skill.md":
            continue
        try:
            for each in _native(source, path) if CONFIG in source.sizes else _foreign(source, path):
                converted = CONFIG not in source.sizes
                found += with_plugin_files(source, each) if isinstance(each, Copy) and converted else [each]
        except Unreadable as error:
            found.append(left_out(path, f"{f'Line {error.line}: ' if error.line else ''}{error}".strip()))
        except UsageError as error:
            found.append(left_out(path, str(error)))
    found += [
        left_out(path, cause)
        for path, cause in source.refused.items()
        if path.endswith((".md", ".mdc"))
        or {"skills", "prompts", "evals", *_FOLDERS, *_TOOLS} & {*path.split("/"), source.context[-1]}
        or folders.intersection(_above(path))
    ]
    found += [] if CONFIG in source.sizes else _the_rest(source, found, folders)
    return Contents(
        merged([each for each in found if isinstance(each, Copy)]),
        [each for each in found if isinstance(each, Servers)],
        [each for each in found if isinstance(each, Transferred)],
    )


def _the_rest(
    source: Source, found: list[Copy | Servers | Transferred], skills: set[str]
) -> list[Copy | Transferred]:
    """Markdown that nothing marks. Beside agents it is one too, and otherwise its folder is named."""
    seen = {each.origin for each in found}
    agents = {_above(e.origin)[-1] for e in found if isinstance(e, Copy) and e.kind == "agent"} - {""}
    rest: list[Copy | Transferred] = []
    others: dict[str, list[str]] = {}
    for path in source.sizes:
        file, folder = PurePosixPath(path), _above(path)[-1]
        if file.suffix.lower() != ".md" or path in seen or file.stem.isupper() or skills & set(_above(path)):
            continue
        if folder in agents and file.stem.lower() != "readme":
            with suppress(Unreadable, UsageError):
                agent = conversions.convert("agent", path, file.stem, source.read(path).data)
                rest.append(
                    replace(agent, notes=(*agent.notes, "It has no front matter, but lies among agents."))
                )
                continue
        others.setdefault(path.partition("/")[0] + "/" * bool(folder), []).append(file.name)
    cause = "Nothing marks these as entries"
    return [
        *rest,
        *(left_out(top, f"{cause}: {one_line(', '.join(names), 200)}") for top, names in others.items()),
    ]


def _above(path: str) -> list[str]:
    return ["", *(path[: found.end()] for found in re.finditer("/", path))]


def _rest_of_skill(source: Source, path: str) -> Files:
    folder = path[: -len("SKILL.md")]
    extra = {name: file for name, file in source.under(folder).items() if folder + name != path}
    if "skill.py" in extra:
        try:
            signatures(extra["skill.py"].data)
        except Unreadable as error:
            raise Unreadable(None, f"skill.py, line {error.line}: {error.cause}", error.fix) from error
    return extra


def _native(source: Source, path: str) -> Iterator[Copy | Servers | Transferred]:
    if path == ".mcp.json":
        yield from _json(source, path)
    if (kind := kind_of(path)) and not place_of(path):
        data, name = source.read(path).data, name_of(kind, path)
        suffix = PurePosixPath(path).suffix.lower()
        conversions.read(kind, data, suffix)
        extra = _rest_of_skill(source, path) if kind == "skill" else {}
        yield _well_named(kind, Copy(kind, name, path, data, extra, suffix=suffix))


def _well_named(kind: Kind, copy: Copy) -> Copy:
    with suppress(UsageError):
        check_name(kind, copy.name)
        return copy
    name = slug(copy.name)
    text = next(iter(copy.files(name).values())).data
    return replace(copy, name=name, text=text, notes=(f"Named {name}, in place of {copy.name!r}.",))


def _foreign(source: Source, path: str) -> Iterator[Copy | Servers | Transferred]:
    file, inside = PurePosixPath(path), _tool_folders(source) + path.split("/")[:-1]
    if ".claude/plugins/marketplaces/" in "/".join([*inside, ""]):
        catalogue = file.name == "marketplace.json"
        yield from [
            left_out(path, "This is a catalogue of plugins. Import the one that you want.")
        ] * catalogue
    elif file.name.lower() == "skill.md":
        folder = file.parent.name or source.context[-1]
        yield conversions.convert_skill(path, folder, source.read(path).data, _rest_of_skill(source, path))
    elif file.name in _SETTINGS and {"hooks", *_TOOLS} & set(inside):
        yield left_out(path, "Hooks and settings of another tool have no counterpart.")
    elif file.suffix.lower() in (".json", ".jsonc"):
        yield from _json(source, path)
    elif file.name == ".cursorrules":
        yield conversions.convert("rule", path, file.parent.name or "cursor-rules", source.read(path).data)
    elif (
        file.name in _GUIDES and source.in_project and len(source.sizes) > 1 and not _TOOLS & set(inside[-1:])
    ):
        yield left_out(
            path, "It is about its own project, whose runs read it there. Import it alone for a note."
        )
    elif file.suffix.lower() in (".md", ".mdc") and file.stem.lower() != "readme" and ".github" not in inside:
        yield from _markdown(source, file, inside)


def _tool_folders(source: Source) -> list[str]:
    """Such as `.claude/agents`, when the source is there or just below."""
    last = source.context[-3:]
    return next((list(last[n:]) for n, part in enumerate(last) if part in _TOOLS), [])


def _markdown(source: Source, file: PurePosixPath, inside: list[str]) -> Iterator[Copy | Transferred]:
    path, data = str(file), source.read(str(file)).data
    if not (form := _form(source, file, inside, data)):
        if len(source.sizes) == 1:
            yield left_out(
                path, "It has no front matter that makes it an agent, and is not in a tool's folder."
            )
    elif file.name == "MEMORY.md" and all(map(_INDEX_LINE.fullmatch, read_text(data).split("\n"))):
        yield left_out(path, "It is only an index of the topic files.")
    elif file.name in _GUIDES and BLOCK.search(text := read_text(data)):
        if own := BLOCK.sub("", text).strip():
            yield conversions.convert(form, path, file.stem, own.encode())
        else:
            yield left_out(path, "It holds only what `harness export` wrote.")
    else:
        yield conversions.convert(form, path, file.stem, data)


def _form(source: Source, file: PurePosixPath, inside: list[str], data: bytes) -> str | None:
    if file.suffix.lower() == ".mdc":
        return "cursor"
    if file.name in _GUIDES:
        return "rule"
    if str(file.with_name("MEMORY.md")) in source.sizes:
        return "memory"
    start = max((n for n, part in enumerate(inside) if part in _TOOLS), default=-1)
    known = (_FOLDERS[part] for part in inside[start + 1 :] if part in _FOLDERS)
    form = next(known, None if inside else _FOLDERS.get(source.context[-1]))
    if form == "rule" and ".cursor" in inside:
        return "cursor"
    # A docs/commands folder is not a tool's, so the folder alone decides only in a known place.
    plugin = f"{file.parent.parent}/.claude-plugin/plugin.json".removeprefix("./") in source.sizes
    if form and (start >= 0 or plugin or (form != "agent" and len(inside) < 2)):
        return form
    try:
        header = read_header(split(read_text(data))[1], 2)[0].value
    except Unreadable:
        if form:
            raise
        return None
    if "description" not in header:
        return None
    return form or ("agent" if header.keys() & {"name", "mode"} else None)


def _json(source: Source, path: str) -> Iterator[Copy | Servers | Transferred]:
    name = path.rpartition("/")[2].lower()
    known = (
        name.endswith("mcp.json") or name in ("plugin.json", *conversions.OPENCODE_FILES) or "harness" in name
    )
    if not known and len(source.sizes) > 1:
        return
    try:
        document = json.loads(_plain_json(read_text(source.read(path).data)))
    except (ValueError, RecursionError) as error:
        cause = f"This is not valid JSON: {getattr(error, 'msg', error)}."
        raise Unreadable(getattr(error, "lineno", None), cause, "Mend it.") from error
    if conversions.is_prime_state(document):
        yield from conversions.prime_entries(path, document)
    elif isinstance(document, dict) and name in conversions.OPENCODE_FILES:
        yield from conversions.opencode_entries(source, path, document)
        if declared := conversions.opencode_servers(document):
            yield Servers(path, declared)
    elif isinstance(document, dict):
        bare = document if name.endswith("mcp.json") else None
        if isinstance(servers := document.get("mcpServers", document.get("servers", bare)), dict):
            yield Servers(path, servers)


def _plain_json(text: str) -> str:
    """Without the comments and final commas that OpenCode and editors allow. Lines keep their numbers."""
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[}\]])"):
        text = re.sub(f"(?s){_STRING}|{extra}", lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return text


def is_case(path: str) -> bool:
    return path.startswith("evals/") and may_be_case(path, File(path, "100644", ""))


def find_cases(source: Source) -> Iterator[Copy | Transferred]:
    paths = list(filter(is_case, source.sizes))
    texts = {path: file.data for path, file in zip(paths, source.load(paths), strict=True)}
    used = fixtures_in(texts)
    for path, text in texts.items():
        if any(within(path, f"evals/{place}") for place in used):
            continue
        try:
            fixtures, extra = _fixtures(source, text, path)
        except Unreadable as error:
            yield left_out(path, str(error).strip())
            continue
        runs = re.search(r"\b(command|score|setup)[\"']?:", decode_loosely(text))
        notes = ("It runs a command when it is evaluated.",) if runs else ()
        stem, _, suffix = path.removeprefix("evals/").rpartition(".")
        folder, slash, last = stem.rpartition("/")
        name = folder + slash + (last if re.fullmatch(r"\w[\w-]*", last) else slug(last))
        yield Copy("case", name, path, text, extra, notes, f".{suffix.lower()}", fixtures)


def _fixtures(source: Source, case: bytes, origin: str) -> tuple[tuple[str, ...], Files]:
    fixtures, extra = [], Files()
    for place, key in named_by(case, origin).items():
        if not usable(place):
            raise Unreadable(None, f"Its {key} is not inside evals/.", "")
        files = {f"{place}/{path}": file for path, file in source.under(f"evals/{place}/").items()}
        if f"evals/{place}" in source.sizes:
            files = {place: source.read(f"evals/{place}")}
        if files:
            fixtures.append(place)
            extra |= files
        elif key != "context":  # that may be a path inside the workspace
            raise Unreadable(None, f"Its {key}, evals/{place}, is not in the source.", "")
    return tuple(fixtures), extra


def fixtures_in(cases: Mapping[str, bytes]) -> set[str]:
    found: set[str] = set()
    for path, case in cases.items():
        with suppress(Unreadable):  # a case that cannot be read names nothing
            found.update(place for place in named_by(case, path) if not within(path, f"evals/{place}"))
    return found


def committed_together(git: Git, commit: str, folder: str) -> dict[str, set[str]]:
    """By "kind/name", the cases and evidence that were committed together with an entry."""
    prefix = f"{folder}/" if folder else ""
    roots = [prefix + name for name in ("prompts", "agents", "skills", "memories", "evals", "runs/evidence")]
    found: dict[str, set[str]] = {}
    for change in log(git, [commit], roots, files=True):
        paths = [path.removeprefix(prefix) for path in change.files]
        others = {path for path in paths if is_case(path) or path.startswith("runs/evidence/")}
        for path in paths if others else ():
            main = "/".join([*path.split("/")[:2], "SKILL.md"]) if path.startswith("skills/") else path
            if kind := kind_of(main):
                found.setdefault(f"{kind}/{name_of(kind, main)}", set()).update(others)
    return found


def served_by(case: Copy, entries: list[Copy], together: dict[str, set[str]]) -> list[Copy]:
    """The entries that a case names; failing that, those that it was committed with."""
    words = set(re.findall(r"[\w-]+", decode_loosely(case.text)))
    title = f"-{case.name.replace('/', '-')}-"
    named = [e for e in entries if {e.name, python_name(e.name)} & words or f"-{e.name}-" in title]
    return named or [e for e in entries if case.origin in together.get(f"{e.kind}/{e.name}", ())]
