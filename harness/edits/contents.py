"""From a draft to the bytes of its files, refusing what an agent may not write."""

import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from harness.base.errors import UsageError
from harness.base.run_settings import PROFILES
from harness.base.settings import Config
from harness.base.text import encodable
from harness.edits.edit import Draft, Refused
from harness.entries.cases import CaseFile, File, may_be_case
from harness.entries.compile import signatures
from harness.entries.documents import MAX_BYTES, Unreadable
from harness.entries.entry import Compiled, Entry
from harness.entries.frontmatter import KEYS, read_entry
from harness.entries.names import GUIDES, check_name, kind_of, name_of, place_of, python_name
from harness.entries.repository import Repository
from harness.entries.splice import new_entry, splice
from harness.git.objects import blob_id, listed

MAX_FILES = 50
_SKILL_FIELDS = ("license", "compatibility", "allowed-tools")
_FILE, _FOLDER = "100644", "040000"


def check_new_name(draft: Draft, compiled: Compiled) -> None:
    check_name(draft.kind, draft.name)
    unread = (name_of(draft.kind, p.path) for p in compiled.problems if kind_of(p.path) == draft.kind)
    called = python_name if draft.kind in ("skill", "agent") else str
    wanted = called(draft.name).casefold()
    for name in (*(entry.name for entry in compiled.entries if entry.kind == draft.kind), *unread):
        if called(name).casefold() == wanted:
            raise Refused(f"There is already a {draft.kind} {name!r}. Update it, or choose another name.")


def new_contents(draft: Draft, path: str, present: Mapping[str, bytes]) -> dict[str, bytes | None]:
    """The files that differ from `present`, which is all of the entry whose own file is `path`."""
    _check_shape(draft)
    if draft.action == "delete":
        wanted: dict[str, bytes | None] = dict.fromkeys(present)
    elif draft.copy:
        wanted = {name: data for name, (_, data) in draft.copy.items()}
    elif draft.action == "create" and place_of(path) in GUIDES:
        wanted = {path: encodable(f"{(draft.body or '').strip()}\n").encode()}
    elif draft.action == "create":
        fields = {key: value for key, value in draft.fields.items() if value not in ([], ())}
        wanted = {path: new_entry(draft.kind, draft.name, draft.description or "", draft.body or "", fields)}
    else:
        fields = {key: None if value in ([], ()) else value for key, value in draft.fields.items()}
        fields |= {"description": draft.description} if draft.description else {}
        wanted = {path: splice(present[path], path, body=draft.body, fields=fields)}
    folder = path.rpartition("/")[0]
    for name, text in draft.files.items():
        if (inside := _inside(folder, name)).casefold() == path.casefold():
            raise Refused("SKILL.md is written from `body` and `description`. Take it out of `files`.")
        wanted[inside] = None if text is None else encodable(text).encode()
    wanted |= {
        _inside("evals", name.removeprefix("evals/")): encodable(text).encode()
        for name, text in draft.evals.items()
    }
    if any(len(data or b"") > MAX_BYTES for data in wanted.values()):
        raise Refused("A file is over the limit of 1 MB. Keep data out of the harness.")
    check_apart([name for name, data in {**present, **wanted}.items() if data is not None])
    return {name: data for name, data in wanted.items() if present.get(name) != data}


def loaded(draft: Draft, path: str, files: Mapping[str, bytes | None]) -> Entry | None:
    """The entry as it would load, or None if it is deleted."""
    if (data := files.get(path)) is None:
        return None
    entry, problems = read_entry(draft.kind, path, data)
    if entry is None:
        raise Refused("It would not load: " + " ".join(str(p) for p in problems if p.severity == "error"))
    if module := files.get(f"{path.rpartition('/')[0]}/skill.py"):
        try:
            signatures(module)
        except Unreadable as error:
            raise Refused(
                f"It would not load: skill.py, line {error.line}: {error.cause} {error.fix}"
            ) from error
    return entry


def needs_person(
    before: Entry | None, after: Entry | None, paths: Iterable[str], config: Config
) -> str | None:
    """Why no policy may adopt this by itself: `code` only rules out `auto`."""
    if after and after.kind == "agent":
        had = (before and before.sandbox) or config.sandbox.profile
        if PROFILES.index(after.sandbox or config.sandbox.profile) > PROFILES.index(had):
            return "sandbox"
        if set(after.mcp or ()) - set((before and before.mcp) or ()):
            return "mcp"
    prose = all(path.lower().endswith(".md") or kind_of(path) for path in paths)
    return None if prose else "code"


def check_apart(paths: list[str]) -> None:
    """On some disks two names that differ only in case are one file."""
    seen: dict[str, str] = {}
    for path in paths:
        parts = path.split("/")
        for end in range(1, len(parts) + 1):
            spelled = "/".join(parts[:end]) + ("/" if end < len(parts) else "")
            if (other := seen.setdefault(spelled.rstrip("/").casefold(), spelled)) != spelled:
                raise Refused(f"{path} clashes with {other}. Choose another name.")


def _check_shape(draft: Draft) -> None:
    if draft.files and (draft.kind != "skill" or draft.action == "delete"):
        raise Refused("`files` is only for creating or updating a skill.")
    if len(draft.files) + len(draft.evals) > MAX_FILES:
        raise Refused(f"An edit writes at most {MAX_FILES} files. Make a smaller one.")
    if not (draft.body or "").strip() and (draft.action == "create" or draft.body is not None):
        raise Refused(f"The body is empty. Write the {draft.kind}'s text.")
    allowed = [key for key in KEYS[draft.kind] if key != "locked"]
    allowed += _SKILL_FIELDS if draft.kind == "skill" else ()
    if unknown := [key for key in draft.fields if key not in allowed]:
        raise UsageError(
            f"An edit cannot set `{unknown[0]}` on a {draft.kind}. It can set: {', '.join(allowed)}."
        )


def _inside(folder: str, name: str) -> str:
    name = unicodedata.normalize("NFC", name.removeprefix("./"))
    plain = (
        name.isprintable() and not set(name) & set('\\:"*?<>|') and len(name.encode(errors="replace")) <= 200
    )
    if not plain or any(not part or part[0] in ".- " or part[-1] in ". " for part in name.split("/")):
        raise Refused(
            f"{name[:80]!r} is not a plain path inside {folder}/. Use one such as `scripts/run.py`."
        )
    return f"{folder}/{name}"


def check_new_cases(repository: Repository, parent: str, files: Mapping[str, bytes | None]) -> None:
    new = {path: data or b"" for path, data in files.items() if path.startswith("evals/")}
    if not new:
        return
    existing = listed(repository.git, parent, [f"{repository.prefix}evals"])
    blobs = {path.removeprefix(repository.prefix): blob for path, blob in existing.items()}
    blobs |= {path: (_FILE, blob_id(data, parent)) for path, data in new.items()}
    blobs |= {str(above): (_FOLDER, "") for path in blobs for above in PurePosixPath(path).parents[:-2]}
    known = {path: File(path.rpartition("/")[2], *blob) for path, blob in blobs.items()}
    readers = [CaseFile(path, known) for path in new if may_be_case(path, known[path])]
    problems = [problem for reader in readers for problem in reader.read(new[reader.path])[1]]
    used = tuple(f"{path}/" for reader in readers for path in reader.used)
    for problem in problems:
        if problem.severity == "error" and not f"{problem.path}/".startswith(used):
            raise Refused(f"Its case would not load: {problem}")
