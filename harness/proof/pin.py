"""`pin`: a run becomes a case for the live gate, and a recording for replay."""

import asyncio
import dataclasses
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.redaction import Redactor
from harness.base.text import as_text
from harness.entries import trees
from harness.entries import trust as trusting
from harness.entries.cases import Split, case_text, cases_in
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.git.landing import commit_files
from harness.git.objects import binary_patch, overlay, write_blob
from harness.kernel.scratch import remove_tree
from harness.proof.proving import Unproven, prove
from harness.proof.replay.copies import write
from harness.proof.replay.masking import redactor_of_past
from harness.proof.replay.portable import MAX_BYTES, portable, too_large
from harness.proof.replay.recording import FOLDER, NotReplayable, Recording, load, mover, of_run, save
from harness.proof.replay.replaying import replay, scratch_folder
from harness.trajectory import events as ev
from harness.trajectory.events import WorkspaceRecorded
from harness.trajectory.store import Store, Summary
from harness.workspace.environments import SetupFailed
from harness.workspace.snapshots import FILE, LINK, Snapshot, git_mode

_PATCH = "start.patch"


@dataclass(frozen=True)
class PinnedRun:
    name: str
    run: str
    case: str  # this and `paths` are from the harness's folder
    paths: tuple[str, ...]
    check: dict[str, str]
    unstable: tuple[str, ...]  # cells, as RUN#SEQ, in part of whose output replay will mask words
    commit: str | None
    warnings: tuple[str, ...] = ()


def pin(
    repository: Repository,
    run: str,
    *,
    name: str | None = None,
    split: Split = "train",
    contains: str | None = None,
    commands: tuple[str, ...] = (),
    commit: bool = True,
    trust: bool = False,
    environ: Mapping[str, str] = os.environ,
) -> PinnedRun:
    """Writes nothing unless the case is proved and the recording replays. In a loop, call it in a thread."""
    store, tree = Store(repository.runs), trees.snapshot(repository)
    start = store.start(run)
    summary, task = store.summary(start), _task(store, start)
    compiled = compile_tree(repository, tree)
    if not trust:
        trusting.require(repository, compiled)
    config = compiled.config
    redactor = redactor_of_past(config, store, run, environ)
    name = _free_name(repository, name, start.name or redactor.text(task), run)
    with scratch_folder() as draft:
        (folder := draft / FOLDER / name).mkdir(parents=True)
        try:
            source = of_run(repository, run)
            check = _check(source, summary, contains, commands, redactor)
            left_out: dict[str, str] = {}
            copy = portable(repository, source, folder, redactor, left_out)
            workspace = _workspace(repository, copy, draft / "evals", name)
            case = {
                "task": redactor.text(_from_workspace(task, start)),
                "workspace": workspace,
                "context": _context(copy, draft / "evals", name),
                "agent": start.agent,
                "project": redactor.text(start.project),
                "protect": [path for path in _terms(source).protect if not Path(path).is_absolute()],
                "check": check,
                "split": split,
                "recording": f"recordings/{name}",
            }
            (draft / _paths(name)[0]).write_text(case_text(case), encoding="utf-8")
            (drafted,) = cases_in(repository.git, draft / "evals").whole().cases
            top = _first_snapshot(source).root if drafted.checkout else start.workspace
            asyncio.run(prove(repository, config, drafted, environ, run, Path(top)))
            recording = _verified(repository, copy, tree, trust, environ)
        except (NotReplayable, Unproven, SetupFailed) as error:
            raise UsageError(f"Run {run} cannot be pinned: {str(error).rstrip('.')}.") from error
        warnings = tuple(f"{path} {why}, so it is left out." for path, why in sorted(left_out.items()))
        paths = tuple(path for path in _paths(name) if (draft / path).exists())
        made = None
        if commit:
            made = _commit(repository, draft, f"Pin {name}\n\nPinned-From: {run}", config.sign)
        else:
            _place(repository, draft, paths)
    return PinnedRun(
        name,
        run,
        paths[0],
        paths,
        check,
        tuple(sorted({key.partition(" ")[0] for key in recording.variants})),
        made,
        warnings,
    )


def _paths(name: str) -> tuple[str, ...]:
    return f"evals/{name}.yaml", f"{FOLDER}/{name}", f"evals/fixtures/{name}", f"evals/contexts/{name}"


def _terms(recording: Recording) -> ev.Terms:
    events = recording.logs[recording.root.run]
    return [event.terms for event in events if isinstance(event, ev.RunStarted | ev.RunResumed)][-1]


def _task(store: Store, start: ev.RunStarted) -> str:
    if start.parent:
        raise UsageError(
            f"{start.run} is a subagent. Pin the run that it belongs to: `harness pin {start.root}`."
        )
    if store.summary(start).status in ev.ACTIVE:
        raise UsageError(f"Run {start.run} is still at work. Pin it when it has ended.")
    said = [e.text for e in store.events(start.run) if isinstance(e, ev.Message) and e.source == "user"]
    if not said:
        raise UsageError(f"Run {start.run} was never given a task, so there is nothing to pin.")
    return "\n\n".join(said)


def _from_workspace(text: str, start: ev.RunStarted) -> str:
    return mover({start.workspace: "."})(text)


def _free_name(repository: Repository, given: str | None, words: str, run: str) -> str:
    name = given or "-".join(re.findall(r"[a-z0-9]+", words.lower())[:6])[:60].strip("-") or run
    if given is not None and not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", given, re.ASCII):
        raise UsageError(f"{given!r} cannot name a case. Use up to 64 letters, digits, `-` and `_`.")
    for path in (*_paths(name), f"evals/{name}.yml"):
        if os.path.lexists(repository.folder / path):
            raise UsageError(
                f"{repository.folder / path} exists already. Choose another --name, or remove it."
            )
    return name


def _check(
    source: Recording, summary: Summary, contains: str | None, commands: tuple[str, ...], redactor: Redactor
) -> dict[str, str]:
    if contains is not None and commands:
        raise UsageError("Give --contains or --command, not both.")
    if any(not text.strip() for text in (*commands, contains) if text is not None):
        raise UsageError("An empty check could never fail. Give --contains or --command some text.")
    commands = commands or tuple(_from_workspace(command, source.root) for command in _terms(source).until)
    if contains is not None:
        kind, text = "contains", contains
    elif commands:
        kind, text = "command", " && ".join(f"({c})" if commands[1:] else c for c in commands)
    elif summary.status != "done" or summary.answer in (None, ""):
        raise UsageError(f"Run {summary.run} gave no answer to check against. Give --contains or --command.")
    else:
        answer = summary.answer
        kind = "equals" if isinstance(answer, dict | list) else "contains"
        text = as_text(answer)
    if secret := redactor.holds_secret(text):
        raise UsageError(
            f"The case's check would hold a secret ({secret}). Give another --contains or --command."
        )
    return {kind: redactor.text(text)}


def _verified(
    repository: Repository, recording: Recording, tree: str, trust: bool, environ: Mapping[str, str]
) -> Recording:
    """Replayed from its own files, as another machine would, and saved with its unstable cells marked."""
    save(recording)
    if sum(path.stat().st_size for path in recording.folder.rglob("*")) > MAX_BYTES:
        raise too_large("it")
    report = replay(repository, load(recording.folder), tree, learn=True, trust=trust, environ=environ)
    if report.reason:
        raise NotReplayable(report.reason.rstrip("."))
    if report.divergence:
        raise HarnessError(
            f"Run {report.run} cannot be pinned: {report.divergence}.\n\n{report.divergence.diff}\n\n"
            "A pinned run is replayed on today's harness, with no network, secrets, `.env`, ignored files, "
            "history or packages from `%pip`."
        )
    recording = dataclasses.replace(recording, variants=report.variants)
    save(recording)
    return recording


def _first_snapshot(recording: Recording) -> Snapshot:
    first = next((e for e in recording.logs[recording.root.run] if isinstance(e, WorkspaceRecorded)), None)
    if first is None:
        raise NotReplayable("its log holds no record of its workspace")
    return recording.snapshot(first)


def _workspace(repository: Repository, recording: Recording, evals: Path, name: str) -> Json:
    """What the case says of its workspace: a commit and a patch, or else a folder of all its files."""
    snapshot = _first_snapshot(recording)
    inside = Path(recording.root.workspace).relative_to(snapshot.root)
    files = {path: (mode, recording.blobs.get(blob)) for path, (mode, blob) in snapshot.files.items()}
    for path, (mode, data) in files.items():
        if mode == LINK:
            relative = mover({snapshot.root: os.path.relpath(".", Path(path).parent)})
            files[path] = mode, os.fsencode(relative(os.fsdecode(data)))
    if snapshot.commit:
        keys: dict[str, Json] = {"repo": ".", "commit": snapshot.commit}
        git = repository.git
        written = {path: (mode, write_blob(git, data)) for path, (mode, data) in files.items()}
        started = overlay(git, snapshot.commit, dict.fromkeys(snapshot.deleted) | written)
        if patch := binary_patch(git, snapshot.commit, started):
            # Beside the recording, where no setting of Git's changes the ends of lines.
            (recording.folder / _PATCH).write_bytes(patch)
            keys["patch"] = f"recordings/{name}/{_PATCH}"
        return keys | ({"cwd": inside.as_posix()} if inside.parts else {})
    files = {path: item for path, item in files.items() if Path(path).is_relative_to(inside)}
    for path, item in files.items():
        write(evals / "fixtures" / name, str(Path(path).relative_to(inside)), *item)
    folder = f"fixtures/{name}" if files else None
    if snapshot.branch:  # The run was in a Git repository, and its task may count on one.
        return ({"folder": folder} if folder else {}) | {"git": True}
    return folder


def _context(recording: Recording, evals: Path, name: str) -> list[str]:
    if (given := recording.root.context) is None:
        return []
    tops = {}
    for file in given.files:
        parts = [part for part in Path(file.name).parts if part not in ("/", "..")]
        write(evals / "contexts" / name, "/".join(parts), FILE, recording.blobs.get(file.sha256))
        tops[parts[0]] = f"contexts/{name}/{parts[0]}"
    return list(tops.values())


def _commit(repository: Repository, draft: Path, message: str, sign: bool) -> str:
    """All of the files and their commit, or nothing. Whatever else the person has staged stays staged."""
    files = {
        repository.prefix + path.relative_to(draft).as_posix(): (
            git_mode(path.lstat().st_mode),
            os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes(),
        )
        for path in draft.rglob("*")
        if path.is_symlink() or path.is_file()
    }
    try:
        return commit_files(repository.git, files, message, sign=sign)
    except HarnessError as error:
        raise HarnessError(f"Nothing was pinned. {error}\n--no-commit only writes the files.") from error


def _place(repository: Repository, draft: Path, paths: tuple[str, ...]) -> None:
    """All of the files, or none."""
    placed = []
    try:
        for path in paths:
            (target := repository.folder / path).parent.mkdir(parents=True, exist_ok=True)
            if is_case := (draft / path).is_file():
                target.touch(exist_ok=False)
            else:
                target.mkdir()
            placed.append(target)
            if is_case:
                shutil.copyfile(draft / path, target)
            else:
                shutil.copytree(draft / path, target, symlinks=True, dirs_exist_ok=True)
    except OSError as error:
        for target in placed:
            (Path.unlink if target.is_file() else remove_tree)(target)
        raise HarnessError(f"Nothing was pinned: {error}") from error
