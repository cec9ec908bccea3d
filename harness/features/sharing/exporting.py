"""`harness export`: the harness, written for another tool, among files that are not ours to touch."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from harness.base import home
from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.redaction import Redactor
from harness.base.source import upgrade_advice
from harness.base.text import one_line
from harness.entries import trees
from harness.entries.compile import compile_tree
from harness.entries.documents import Unreadable, decode, encode_like
from harness.entries.entry import Compiled, Entry
from harness.entries.exported import BEGIN, BLOCK, END, MANIFEST
from harness.entries.project import Project, applies
from harness.entries.repository import Repository
from harness.entries.splice import new_entry
from harness.features.sharing.conversions import strict_skill
from harness.features.sharing.copies import Files, Transfer, Transferred, left_out, redacted, slug
from harness.features.sharing.source import usable
from harness.git.commits import File
from harness.runtime.secrets import redactor_for

_FOLDERS = {"claude": ".claude", "cursor": ".cursor", "agents-md": ".agents"}
_HEADINGS = {"prompt": "Notes", "memory": "Memories"}
_ADVICE = "<!-- Written by `harness export`. Change the harness, not this part. -->"


def for_claude(entry: Entry) -> tuple[str, bytes]:
    if entry.kind == "agent":
        header = entry.front_matter
        tools = header.get("tools") if isinstance(header.get("tools"), str | list) else None
        tools = tools or ("Read, Grep, Glob" if entry.sandbox == "readonly" else None)
        fields = {"tools": tools, "model": header.get("x-model"), "skills": list(entry.skills or ()) or None}
        return f"agents/{slug(entry.name)}.md", _entry(entry, fields)
    if entry.command:
        fields = {key: entry.front_matter.get(key) for key in ("argument-hint", "allowed-tools")}
        return f"commands/{entry.name}.md", _entry(entry, fields)
    return f"rules/{_rule_name(entry)}.md", _entry(entry, {"paths": list(entry.globs) or None})


def for_cursor(entry: Entry) -> tuple[str, bytes]:
    if entry.kind == "agent":
        return f"agents/{slug(entry.name)}.md", _entry(
            entry, {"readonly": entry.sandbox == "readonly" or None}
        )
    if entry.command:
        return f"commands/{entry.name}.md", f"{_body(entry)}\n".encode()
    always = entry.pinned or (entry.kind == "prompt" and not entry.globs)
    # Cursor reads `globs` as bare text with commas, not as YAML.
    header = [
        f"description: {json.dumps(one_line(entry.description, 4096), ensure_ascii=False)}",
        *([f"globs: {one_line(','.join(entry.globs), 4096)}"] if entry.globs else []),
        f"alwaysApply: {json.dumps(always)}",
    ]
    return f"rules/{_rule_name(entry)}.mdc", "\n".join(["---", *header, "---", _body(entry), ""]).encode()


def for_agents_md(entry: Entry) -> tuple[str, bytes] | None:
    """AGENTS.md has the notes and memories, and points to these."""
    if entry.kind == "agent" or entry.command:
        return f"{'commands' if entry.command else 'agents'}/{entry.name}.md", _entry(entry, {})
    return None


def guide(entries: list[Entry]) -> str:
    """What goes into AGENTS.md."""
    return "\n\n".join(_sections(entries))


def _sections(entries: list[Entry]) -> Iterator[str]:
    for kind, heading in _HEADINGS.items():
        if chosen := [entry for entry in entries if entry.kind == kind and not entry.command]:
            yield f"## {heading}"
        for entry in chosen:
            scope = (
                f"For files that match {', '.join(f'`{g}`' for g in entry.globs)}:\n\n" if entry.globs else ""
            )
            yield f"### {entry.name}\n\n{scope}{_body(entry)}"
    places = {"skill": "skills/{}/SKILL.md", "agent": "agents/{}.md", "prompt": "commands/{}.md"}
    index = [
        f"- `.agents/{places[e.kind].format(slug(e.name) if e.kind == 'skill' else e.name)}`: "
        + one_line(e.description, 1024)
        for e in entries
        if e.kind in ("skill", "agent") or e.command
    ]
    if index:
        yield "\n".join(
            ["## Skills, roles and commands", "", "Read one when the task calls for it.", "", *index]
        )


def _rule_name(entry: Entry) -> str:
    return f"memories/{entry.name}" if entry.kind == "memory" else entry.name


def _body(entry: Entry) -> str:
    said = entry.kind != "memory" or entry.description.rstrip("…") in entry.body
    return (entry.body if said else f"{entry.description}\n\n{entry.body}").strip() or entry.description


def _entry(entry: Entry, fields: dict[str, Json]) -> bytes:
    return new_entry(entry.kind, slug(entry.name), entry.description, _body(entry), fields)


_TARGETS = {"claude": for_claude, "cursor": for_cursor, "agents-md": for_agents_md}


def export(
    repository: Repository,
    target: str,
    root: Path,
    tree: str | None = None,
    project: Project | None = None,
    *,
    check: bool = False,
) -> Transfer:
    """The items that are `written` or `removed` are those that were stale. `check` only lists them."""
    root, compiled = root.resolve(), compile_tree(repository, tree or trees.snapshot(repository))
    if errors := [str(problem) for problem in compiled.problems if problem.severity == "error"]:
        raise UsageError("\n  ".join(["The copy would lack what cannot be read. Mend this first:", *errors]))
    redactor, folder = redactor_for(compiled.config, root, os.environ), root / _FOLDERS[target]
    project = project or (Project.at(root) if root.is_dir() else _future_project(root))
    entries, items = _entries(compiled, project, redactor)
    ours, record = _read_manifest(folder)
    wanted: Files = {}
    for entry in list(entries):
        place, files = _files(repository, compiled, entry, target, redactor)
        if cause := _in_the_way(folder, place, files, ours, wanted):
            items.append(left_out(entry.path, cause))
            entries.remove(entry)
        else:
            wanted |= files
    changes: dict[Path, File | None] = {
        folder / path: wanted.get(path) for path in sorted({*ours, *wanted}) if not _linked(folder, path)
    }
    listed = {
        **record,
        **Manifest(format=1, files={path: _hash(wanted[path].data) for path in sorted(wanted)}),
    }
    if _linked(folder, MANIFEST):
        raise UsageError(f"{folder} or its {MANIFEST} is a link, which an export does not write through.")
    if wanted or record:
        changes[folder / MANIFEST] = File(json.dumps(listed, indent=2).encode() + b"\n")
    if target == "agents-md":
        changes |= _guide(root, guide(entries))
    stale = {path: file for path, file in changes.items() if _differs(path, file)}
    items += [
        Transferred("written" if file else "removed", str(path.relative_to(root)))
        for path, file in stale.items()
    ]
    return Transfer(items, warnings=[] if check else _write(folder, stale, ours))


def _entries(
    compiled: Compiled, project: Project, redactor: Redactor
) -> tuple[list[Entry], list[Transferred]]:
    kept, items = [], []
    rules = "\n".join(f"- {rule}" for rule in compiled.config.rules)
    first = [Entry("prompt", "harness-rules", "The team's rules", rules, "harness.yaml", "")] if rules else []
    for entry in (*first, *(each for each in compiled.entries if not each.in_place)):
        if entry.agents:
            items.append(left_out(entry.path, "It is only for certain agents."))
        elif not applies(replace(entry, globs=()), project, None):
            items.append(
                left_out(
                    entry.path,
                    "It has expired." if project.matches(entry.repos) else "It is for other projects.",
                )
            )
        else:
            body, description = redactor.text(entry.body), redactor.text(entry.description)
            kept.append(
                replace(
                    entry, body=body, description=description, front_matter=redactor.json(entry.front_matter)
                )
            )
    return kept, items


def _future_project(root: Path) -> Project:
    around = Project.at(next(parent for parent in root.parents if parent.is_dir()))
    return around if around.git_dirs else Project(root, (), root.name)


def _files(
    repository: Repository, compiled: Compiled, entry: Entry, target: str, redactor: Redactor
) -> tuple[str, Files]:
    """The file or folder that the entry takes, and its files."""
    if entry.kind != "skill":
        made = _TARGETS[target](entry)
        return (made[0], {made[0]: File(made[1])}) if made else ("", {})
    name, listed = slug(entry.name), trees.files(repository, entry.oid)
    files = {"SKILL.md": File(strict_skill(entry, name)[0])}
    for (path, (mode, _)), blob in zip(
        listed.items(), repository.git.blobs(oid for _, oid in listed.values()), strict=True
    ):
        if path.lower() != "skill.md":
            files[path] = File(redacted(blob or b"", redactor), mode == "100755")
    return f"skills/{name}", {f"skills/{name}/{path}": file for path, file in files.items()}


def _in_the_way(folder: Path, place: str, files: Files, ours: dict[str, str], wanted: Files) -> str | None:
    for path in files:
        if path in wanted:
            return f"Another entry is written to {folder.name}/{path}."
        if _linked(folder, path):
            return f"The way to {folder.name}/{place} has a link or a file in it."
        if (folder / path).is_dir() or (path not in ours and (folder / path).exists()):
            return f"{folder.name}/{path} is there already, and no export wrote it."
    return None


def _linked(folder: Path, path: str) -> bool:
    steps = [folder / part for part in Path(path).parents]
    return (folder / path).is_symlink() or any(step.is_symlink() or step.is_file() for step in steps)


def _guide(root: Path, text: str) -> dict[Path, File | None]:
    path = (root / "AGENTS.md").resolve()  # it is often a link to CLAUDE.md
    if not path.is_relative_to(root):
        raise UsageError(f"{root / 'AGENTS.md'} is a link to a file outside {root}. Replace it with a file.")
    try:
        present = decode(data := path.read_bytes() if path.exists() else b"")
    except Unreadable as error:
        raise UsageError(f"{path}: {error}") from error
    if not present.count(BEGIN) == present.count(END) == len(BLOCK.findall(present)) < 2:
        raise UsageError(f"{path} must have one `{BEGIN}` and then one `{END}`, or neither. Mend it.")
    newline = "\r\n" if "\r\n" in present else "\n"
    inner = text.replace("<!-- harness export:", "<!-- harness export -")
    block = "\n".join([BEGIN, _ADVICE, "", inner, END]).replace("\n", newline)
    gap = "" if not present else newline * (1 if present.endswith("\n") else 2)
    whole = BLOCK.sub(lambda _: block, present) if BEGIN in present else present + gap + block + newline
    return {path: File(encode_like(whole, data), os.access(path, os.X_OK))}


def _hash(data: bytes) -> str:
    """Git may change line ends on checkout, which makes no copy stale."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _differs(path: Path, file: File | None) -> bool:
    return (_hash(path.read_bytes()) if path.is_file() else None) != (_hash(file.data) if file else None)


def _write(folder: Path, stale: dict[Path, File | None], ours: dict[str, str]) -> list[str]:
    warnings, hashes = [], {folder / path: known for path, known in ours.items()}
    # The record goes first, so that a broken-off export still knows its own files.
    for path, file in sorted(
        stale.items(), key=lambda change: (change[1] is not None, change[0].name != MANIFEST)
    ):
        if path in hashes and path.is_file() and (found := _hash(path.read_bytes())) != hashes[path]:
            kept = home.folder("overwritten", found[:12]) / path.name
            kept.write_bytes(path.read_bytes())
            warnings.append(f"{path} was edited after it was exported. That version is now {kept}.")
        if file:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, file.data)
            if file.executable:
                path.chmod(path.stat().st_mode | 0o111)
        else:
            path.unlink()
            for parent in path.relative_to(folder).parents[:-1]:
                with suppress(OSError):  # it has other files
                    (folder / parent).rmdir()
    return warnings


class Manifest(TypedDict):
    format: int
    files: dict[str, str]  # the SHA-256 of each, by path


def _read_manifest(folder: Path) -> tuple[dict[str, str], dict[str, Json]]:
    """Each file's hash by its path from `folder`, and the whole record."""
    path = folder / MANIFEST
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}, {}
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({error}). Restore it with Git.") from error
    files = record.get("files") if isinstance(record, dict) and record.get("format") == 1 else None
    if not isinstance(files, dict) or not all(map(usable, files)):
        raise UsageError(
            f"{path} is not a list of exported files in format 1. {upgrade_advice()}, or restore it."
        )
    return files, record
