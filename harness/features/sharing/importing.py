"""`harness import`: another tool's files as our own entries, and its MCP servers without their secrets."""

import itertools
import json
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from harness.base import home
from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.redaction import may_name_secret
from harness.base.settings import Config
from harness.base.text import count
from harness.entries import exported
from harness.entries.config import is_disabled, read_config
from harness.entries.documents import Unreadable, read_text
from harness.entries.lock import Pin
from harness.entries.project import Project
from harness.entries.repository import MCP_FILE, Repository
from harness.features.sharing.belongings import with_imports
from harness.features.sharing.copies import (
    Copy,
    Transfer,
    Transferred,
    digest,
    left_out,
    renames_among,
    with_renames,
    without_secrets,
)
from harness.features.sharing.draft import Staging
from harness.features.sharing.recognition import Contents, Servers, recognise
from harness.features.sharing.scoping import is_the_persons, project_of, scoped
from harness.features.sharing.source import Source, in_folder
from harness.git.commits import File
from harness.runtime.secrets import Secrets, redactor_for

# Not `default` or `tools`: what a server may do unasked is for this harness to say.
_KEPT = ("type", "command", "args", "env", "url", "headers")
_LOGIN_WORD = re.compile(
    r"(?i)key|token|pwd|auth|cookie|session|dsn"
)  # in a server's settings, even in a word
_RANDOM = re.compile(r"(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])[A-Za-z0-9_+=]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_GUIDE = re.compile(r"/(CLAUDE|AGENTS)\.md$|\.claude/rules/")
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")


def import_path(repository: Repository, path: Path, workspace: Path) -> Transfer:
    draft, path = Staging(repository), Path(os.path.normpath(path))
    # Where `~/.claude` is a link, its name tells what the files are, and its target's may not.
    own = is_the_persons(path)
    path = path if own else path.resolve()
    root, project = path if path.is_dir() else path.parent, project_of(path, workspace)
    only = None if path.is_dir() or path.name.lower() == "skill.md" else path.name
    source = replace(_source(repository, root, only, own), in_project=project is not None)
    contents = _in_context(recognise(source), root, Path("/") if own else root, project, repository)
    if not contents.copies and not contents.servers:
        said = f"{path} has no skills, agents, commands, rules, memories or MCP servers to import."
        raise UsageError(
            "\n".join([said, *(f"  {i.origin}: {' '.join(i.notes)}" for i in contents.left[:20])])
        )
    redactor = redactor_for(draft.config, root, os.environ)
    draft, items = _take_all(draft, [without_secrets(p, redactor) for p in contents.copies], source, root)
    present = draft.files([MCP_FILE])
    joined, servers = join_servers(present.get(MCP_FILE), draft.config.mcp, contents.servers)
    if joined:
        draft.put(present, {MCP_FILE: joined})
    new = sum(item.outcome in ("added", "renamed", "updated") for item in items + servers)
    return draft.commit(f"Import {count(new, 'item')} from {source.name}", items + servers + contents.left)


def _source(repository: Repository, root: Path, only: str | None, own: bool) -> Source:
    """The harness's own files, and copies that were exported, are nothing to import."""
    if not (root / (only or "")).exists():
        raise UsageError(f"There is no {root / (only or '')}.")
    ours = {*repository.paths, home.home(), *exported.under(root)}
    return in_folder(root, ours.__contains__, only, own)


def _in_context(
    found: Contents, root: Path, bound: Path, project: Project | None, repository: Repository
) -> Contents:
    """With what each file's place and imports gave it. Imports are followed under `bound`."""
    taken: list[Copy | Transferred] = []
    for copy in found.copies:
        if copy.kind == "prompt" and _GUIDE.search((file := root / copy.origin).as_posix()):
            copy = with_imports(copy, file, project.root if project else bound)
        taken.append(scoped(copy, root, project, repository))
    left = [*found.left, *(each for each in taken if isinstance(each, Transferred))]
    return Contents([each for each in taken if isinstance(each, Copy)], found.servers, left)


def _take_all(
    draft: Staging, copies: list[Copy], source: Source, root: Path
) -> tuple[Staging, list[Transferred]]:
    known = {(pin.kind, pin.origin): pin.name for pin in draft.imported.values()}
    renames = renames_among((copy, known.get((copy.kind, copy.origin), copy.name)) for copy in copies)
    taken = [with_renames(copy, renames) for copy in copies]
    for _ in range(len(copies) + 1):  # An entry that follows a renamed one may then clash in its turn.
        items = [_take(draft, copy, source, root) for copy in taken]
        renames = renames_among(zip(copies, (item.name for item in items), strict=True))
        if (again := [with_renames(copy, renames) for copy in copies]) == taken:
            return draft, items
        draft, taken = Staging(draft.repository), again
    raise UsageError("The names of these entries cannot be settled. Import a folder at a time.")


def _take(draft: Staging, copy: Copy, source: Source, root: Path) -> Transferred:
    # An id of the file's place, because the path itself would name the person's home.
    place_id = f"file:{home.key_of(root.resolve() / copy.origin)}"
    same_kind = [pin for pin in draft.imported.values() if pin.kind == copy.kind]
    pin = next((pin for pin in same_kind if pin.url == place_id), None)
    # On a teammate's machine the place differs, and the content tells.
    pin = pin or next(
        (p for p in same_kind if p.origin == copy.origin and p.hash == digest(copy.files(p.name))), None
    )
    if pin is None:
        item, files, _ = draft.place(copy, source.name)
        if item.outcome != "unchanged":
            pin = Pin(copy.kind, item.name, place_id, copy.origin, digest(files))
            draft.imported[pin.label] = pin
        return item
    ours, theirs = draft.files_of(pin), copy.files(pin.name)
    if ours == theirs or (ours and digest(theirs) == pin.hash):
        return Transferred("unchanged", copy.origin, pin.kind, pin.name)
    if ours and digest(ours) != pin.hash:
        cause = "It has changed both here and in the source. This harness's version stays."
        return Transferred("left out", copy.origin, pin.kind, pin.name, (cause,))
    draft.put(ours, theirs)
    draft.imported[pin.label] = Pin(
        pin.kind, pin.name, place_id, copy.origin, digest(theirs), unknown=pin.unknown
    )
    return Transferred("updated" if ours else "added", copy.origin, pin.kind, pin.name, copy.notes)


def join_servers(
    present: File | None, taken: Collection[str], found: list[Servers]
) -> tuple[File | None, list[Transferred]]:
    """The new `.mcp.json`, if it changes. `taken` has the names of those in harness.yaml."""
    if not found:
        return None, []
    try:
        document = json.loads(read_text(present.data).strip() or "{}") if present else {"mcpServers": {}}
        servers = dict.get(document, "mcpServers", document)
        names = set(dict.keys(servers))
    except (ValueError, TypeError, Unreadable) as error:
        raise UsageError(f"The harness's {MCP_FILE} cannot be read ({error}). Mend it first.") from error
    items = []
    for origin, name, given in (
        (f"{f.origin}#{name}", name, g) for f in found for name, g in f.given.items()
    ):
        if is_disabled(given):
            items.append(left_out(origin, "It is disabled."))
            continue
        masks = _Masks(name)
        server = masks.server(given) if isinstance(given, dict) else {}
        config, problems = read_config(b"", json.dumps({"mcpServers": {name: server}}).encode())
        if problems or not config.mcp:
            items.append(left_out(origin, problems[0].cause if problems else "It has no `command` or `url`."))
            continue
        choices = (name if n == 1 else f"{name}-{n}" for n in itertools.count(1))
        chosen = next(c for c in choices if servers.get(c) == server or (c not in servers and c not in taken))
        notes = [f"A secret was left out: set {variable}." for variable in masks.variables]
        notes += [f"Another server is called {name}."] if chosen != name else []
        if "CLAUDE_PLUGIN_ROOT" in json.dumps(server):
            notes.append("Set CLAUDE_PLUGIN_ROOT to the plugin's folder.")
        if chosen in servers:
            items.append(Transferred("unchanged", origin, "mcp", chosen))
        else:
            items.append(
                Transferred("added" if chosen == name else "renamed", origin, "mcp", chosen, tuple(notes))
            )
            servers[chosen] = server
    return (File(json.dumps(document, indent=2).encode() + b"\n") if servers.keys() != names else None), items


class _Masks:
    """Puts a variable in the place of anything that may be a secret. It would rather mask too much."""

    def __init__(self, server: str) -> None:
        self.prefix, self.redactor = server, Secrets(Config()).redactor(os.environ)
        self.variables: list[str] = []

    def server(self, given: dict[str, Json]) -> dict[str, Json]:
        kept = json.dumps({key: given[key] for key in _KEPT if key in given})
        # As Cursor and VS Code spell them.
        kept = kept.replace("${env:", "${").replace("${workspaceFolder}", "${HARNESS_WORKSPACE}")
        server: dict[str, Json] = json.loads(kept)
        for key in ("command", "url"):
            if key in server:
                server[key] = self.mask(server[key], f"{self.prefix}_{key}", False)
        if isinstance(args := server.get("args"), list):
            server["args"] = [self.argument(n, args) for n in range(len(args))]
        elif args:
            server["args"] = self.mask(args, f"{self.prefix}_args", False)
        if isinstance(env := server.get("env"), dict):
            server["env"] = {k: self.mask(v, k, _names_secret(k)) for k, v in env.items()}
        if isinstance(headers := server.get("headers"), dict):
            server["headers"] = {
                k: self.mask(v, f"{self.prefix}_{k}", k.lower() not in _PLAIN_HEADERS)
                for k, v in headers.items()
            }
        return server

    def argument(self, number: int, args: list[Json]) -> Json:
        before, value = str(args[number - 1]) if number else "", args[number]
        flagged = re.fullmatch(r"-[\w-]+", before) and _names_secret(before)
        return self.mask(value, f"{self.prefix}_arg_{number + 1}", bool(flagged) and str(value)[:1] != "-")

    def mask(self, value: Json, name: str, secret: bool) -> Json:
        text = str(value)
        literal = _VARIABLE.sub(lambda found: found[2] or "", text)
        if not re.sub(r"(?i)^(bearer|basic|token) |^(true|false)$", "", literal).strip():
            return value
        assigned = any(
            _names_secret(key) for key in re.findall(r"([\w-]{1,60})(?:=|: )(?!Bearer $)[^&\s]", literal)
        )
        login = re.search(r"://[^/\s]*[^/\s:]@", literal)
        if not (
            secret or assigned or login or _RANDOM.search(literal) or self.redactor.holds_secret(literal)
        ):
            return value
        variable = re.sub(r"\W", "_", name, flags=re.ASCII).upper()
        kept = re.match(r"(?i)(bearer|basic|token) |--[\w-]+=|", text)
        self.variables.append(variable)
        return f"{kept[0] if kept else ''}${{{variable}}}"


def _names_secret(name: str) -> bool:
    return may_name_secret(name) or bool(_LOGIN_WORD.search(name))
