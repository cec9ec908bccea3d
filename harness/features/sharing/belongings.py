"""The files outside an entry that its text counts on: a plugin's shared scripts, and a guide's imports."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.base.env_files import is_env_file
from harness.entries.documents import decode_loosely
from harness.entries.guides import imports_in
from harness.entries.splice import new_entry
from harness.features.sharing.copies import Copy, Files, slug
from harness.features.sharing.source import Source

_ROOT = r"\$\{CLAUDE_PLUGIN_ROOT\}|\$CLAUDE_PLUGIN_ROOT"
_FROM_A_SKILL = re.compile(rf"(?:{_ROOT}|(?<![\w./])(?:\$\{{CLAUDE_SKILL_DIR\}}/)?\.\./\.\.)/([\w.-]+)")
_FROM_ELSEWHERE = re.compile(rf"(?:{_ROOT})/([\w.-]+)")
_HOPS = 4


def with_plugin_files(source: Source, copy: Copy) -> Iterator[Copy]:
    """A skill takes them into its folder. A command or an agent has none, so a skill is made to hold them."""
    parents = (copy.origin[: found.end()] for found in re.finditer("/|^", copy.origin))
    plugins = [folder for folder in parents if f"{folder}.claude-plugin/plugin.json" in source.sizes]
    text, pattern = decode_loosely(copy.text), _FROM_A_SKILL if copy.kind == "skill" else _FROM_ELSEWHERE
    plugin = plugins[-1] if plugins else re.sub(r"(skills|commands|agents)/.*", "", copy.origin)
    if copy.kind == "skill":
        own = re.escape(copy.origin.removeprefix(plugin).rpartition("/")[0])
        text = re.sub(rf"(?:{_ROOT})/{own}(?![\w-])", "${CLAUDE_SKILL_DIR}", text)
    files = _files(source, plugin, set(pattern.findall(text)))
    if copy.kind == "skill":
        tops = {path.partition("/")[0] for path in files}
        text = pattern.sub(lambda m: f"${{CLAUDE_SKILL_DIR}}/plugin/{m[1]}" if m[1] in tops else m[0], text)
        extra = copy.extra | {f"plugin/{path}": file for path, file in files.items()}
        notes = ("The plugin's files that it uses are in its plugin/ folder.",) if files else ()
        changed = text != decode_loosely(copy.text)
        yield replace(copy, text=text.encode(), extra=extra, notes=(*copy.notes, *notes)) if changed else copy
    elif files:
        name = slug(f"{plugin.rstrip('/').rpartition('/')[2] or source.name}-files")
        said = f"\n`${{CLAUDE_PLUGIN_ROOT}}` is the folder `skills[{name!r}].path`.\n"
        yield replace(copy, text=f"{text.rstrip()}\n{said}".encode())
        about = "The files that a plugin's commands and agents use"
        yield Copy(
            "skill", name, f"{plugin}.claude-plugin/", new_entry("skill", name, about, f"{about}.", {}), files
        )
    else:
        yield copy


def merged(copies: list[Copy]) -> list[Copy]:
    """One skill of files for each plugin."""
    found: dict[tuple[str, str], Copy] = {}
    for copy in copies:
        first = found.setdefault(key := (copy.kind, copy.origin), copy)
        found[key] = replace(first, extra=first.extra | copy.extra)
    return list(found.values())


def _files(source: Source, plugin: str, names: set[str]) -> Files:
    files = Files()
    for name in sorted(name.rstrip(".") for name in names):
        if plugin + name in source.sizes:
            files[name] = source.read(plugin + name)
        elif name:
            files |= {f"{name}/{path}": file for path, file in source.under(f"{plugin}{name}/").items()}
    return files


def with_imports(copy: Copy, file: Path, within: Path) -> Copy:
    """A note that was a `CLAUDE.md` or a rule, followed by each file under `within` that it imports."""
    seen, parts, notes = {file.resolve()}, [decode_loosely(copy.text).rstrip()], list(copy.notes)

    def follow(text: str, folder: Path, hops: int) -> None:
        for path in imports_in(text, folder):
            if (real := path.resolve()) in seen:
                continue
            seen.add(real)
            data = b"\0"
            if hops <= _HOPS and real.is_relative_to(within.resolve()) and not is_env_file(real):
                data = real.read_bytes() if real.stat().st_size < 100_000 else data
            if b"\0" in data:
                notes.append(f"Its import of {path.name} was not followed.")
                continue
            parts.append(f"## {path.name}\n\n{(more := decode_loosely(data).strip())}")
            follow(more, path.parent, hops + 1)

    follow(parts[0], file.parent, 1)
    text = "\n\n".join(parts).encode() + b"\n" if parts[1:] else copy.text
    return replace(copy, text=text, notes=tuple(notes))
