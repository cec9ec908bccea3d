"""A copy of a recording that needs nothing of this machine, and tells nothing of it."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec

from harness.base.env_files import is_env_file
from harness.base.redaction import Redactor, without_images
from harness.base.run_settings import ModelSettings
from harness.entries.repository import NESTED, Repository
from harness.git.command import Git
from harness.git.history import differences, merge_base
from harness.git.objects import SUBMODULE, sized
from harness.git.refs import HEADS, head_ref
from harness.proof.replay.recording import (
    BLOBS,
    HOME,
    WORKSPACES,
    Edits,
    NotReplayable,
    Recording,
    mover,
    own_edits,
    rewritten,
)
from harness.trajectory import events as ev
from harness.trajectory.event import Event, to_json
from harness.trajectory.events import WorkspaceRecorded
from harness.trajectory.log import from_json
from harness.workspace.ignoring import kept_out_of_git
from harness.workspace.snapshots import Snapshot, save
from harness.workspace.store import Blobs

MAX_BYTES = 5 * 2**20
_BRANCH_FILES = 20


def portable(
    repository: Repository, source: Recording, folder: Path, redactor: Redactor, left_out: dict[str, str]
) -> Recording:
    """Its blobs are written under `folder`. Files that it does not carry go in `left_out`, with why."""
    recorded = [e for events in source.logs.values() for e in events if isinstance(e, WorkspaceRecorded)]
    snapshots = {event.snapshot: source.snapshot(event) for event in recorded}
    roots = dict.fromkeys(snapshot.root for snapshot in snapshots.values())
    moves = {root: f"{WORKSPACES}/{number}/{Path(root).name}" for number, root in enumerate(roots)}
    copier = _Copier(
        repository,
        source,
        Blobs(folder / BLOBS),
        mover({str(Path.home()): HOME, **moves}),
        redactor,
        left_out,
    )
    names = {name: copier.snapshot(snapshot) for name, snapshot in snapshots.items()}
    logs = {
        run: [
            msgspec.structs.replace(event, snapshot=names[event.snapshot])
            if isinstance(event, WorkspaceRecorded)
            else copier.event(event)
            for event in events
        ]
        for run, events in source.logs.items()
    }
    edits = {
        tree: Edits(
            made.entries, {path: (mode, copier.clean(data)) for path, (mode, data) in made.files.items()}
        )
        for tree in source.harness_trees()
        if (made := own_edits(repository, source, tree)).entries
    }
    return Recording(logs, folder, copier.blobs, edits)


def too_large(what: str) -> NotReplayable:
    return NotReplayable(f"{what} takes over the {MAX_BYTES >> 20} MB that a pinned recording may")


@dataclasses.dataclass(frozen=True)
class _Copier:
    repository: Repository
    source: Recording
    blobs: Blobs
    move: Callable[[str], str]
    redactor: Redactor
    left_out: dict[str, str]

    def clean(self, data: bytes) -> bytes:
        """Text is redacted however it was saved, and other bytes pass through."""
        wide = (
            {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2]) if len(data) % 2 == 0 else None
        )
        codec = (wide, "surrogatepass") if wide else ("utf-8", "surrogateescape")
        return self.redactor.text(self.move(data.decode(*codec))).encode(*codec)

    def event(self, event: Event) -> Event:
        if isinstance(event, ev.RunStarted | ev.RunResumed):
            terms = msgspec.structs.replace(event.terms, hide=())
            event = msgspec.structs.replace(event, model=ModelSettings(event.model.name), terms=terms)
        if isinstance(event, ev.RunStarted | ev.HarnessChanged):  # A case tests its own harness alone.
            event = msgspec.structs.replace(event, layers=())
        if isinstance(event, ev.RunStarted):
            event = msgspec.structs.replace(event, system_prompt=(), context=self._context(event))
        elif isinstance(event, ev.KernelStarted):
            event = msgspec.structs.replace(event, scratch="")
        return from_json(self.redactor.json(rewritten(without_images(to_json(event)), self.move)))

    def snapshot(self, snapshot: Snapshot) -> str:
        root = Path(snapshot.root)
        # The harness is not the workspace, and each recording would otherwise hold all the earlier ones.
        own = [str(path.relative_to(root)) for path in self.repository.paths if path.is_relative_to(root)]
        left_out = tuple(f"{path}/" for path in own)
        snapshot = self._on_trunk(snapshot, left_out)
        committed = self._committed(snapshot, left_out)
        changed = {path: item for path, item in snapshot.files.items() if not f"{path}/".startswith(left_out)}
        withheld = self._withheld(snapshot, changed, committed or {})
        self.left_out.update(withheld)
        files = {path: item for path, item in (committed or {}).items() if path not in withheld}
        for path, (mode, blob) in changed.items():
            if path not in withheld:
                files[path] = mode, self.source.blobs.get(blob)
        if sum(len(data) for _, data in files.values()) > MAX_BYTES:
            raise too_large("its workspace")
        folders = [path for path in snapshot.folders if not f"{path}/".startswith(left_out)]
        copy = Snapshot(
            self.move(snapshot.root),
            commit=snapshot.commit if committed is None else None,
            branch=snapshot.branch or ("main" if snapshot.git_dir else None),
            files={path: (mode, self.blobs.put(self.clean(data))) for path, (mode, data) in files.items()},
            deleted=snapshot.deleted if committed is None else (),
            folders=(*folders, *(path for path in own if path.endswith(NESTED))),
        )
        return save(self.blobs, copy)

    def _on_trunk(self, snapshot: Snapshot, left_out: tuple[str, ...]) -> Snapshot:
        """A squash or a rebase loses a branch's own commits, so a few changes of theirs are carried."""
        git = self.repository.git
        names = (head_ref(git, "origin"), f"{HEADS}main", f"{HEADS}master")
        trunk = next((name for name in names if name and git.commit_of(name)), None)
        if not (trunk and snapshot.commit) or trunk.rpartition("/")[2] == snapshot.branch:
            return snapshot
        if not (base := merge_base(git, trunk, snapshot.commit)):
            return snapshot
        since = {
            path: each.after
            for path, each in differences(git, base, snapshot.commit).items()
            if path not in snapshot.files and not f"{path}/".startswith(left_out)
        }
        kept = {path: item for path, item in since.items() if item and path not in snapshot.deleted}
        if len(since) > _BRANCH_FILES or any(mode == SUBMODULE for mode, _ in kept.values()):
            return snapshot
        contents = [data or b"" for data in git.blobs(oid for _, oid in kept.values())]
        if sum(map(len, contents)) > MAX_BYTES // 5:
            return snapshot
        files = {p: (kept[p][0], self.source.blobs.put(data)) for p, data in zip(kept, contents, strict=True)}
        deleted = tuple(sorted({*snapshot.deleted, *(since.keys() - kept.keys())}))
        return dataclasses.replace(snapshot, commit=base, files=files | snapshot.files, deleted=deleted)

    def _withheld(
        self, snapshot: Snapshot, changed: dict[str, tuple[str, str]], committed: Collection[str]
    ) -> dict[str, str]:
        blobs, root = self.source.blobs, Path(snapshot.root)
        found = {path: "is too large" for path, (_, blob) in changed.items() if blobs.size(blob) > MAX_BYTES}
        if root.is_dir():  # It may have been ignored only later, or been recorded by 0.1.0.
            in_git = bool(snapshot.git_dir) and (root / ".git").exists()
            found |= dict.fromkeys(kept_out_of_git(root, changed, in_git), "is ignored")
        return found | dict.fromkeys(filter(is_env_file, (*changed, *committed)), "may hold secrets")

    def _committed(
        self, snapshot: Snapshot, left_out: tuple[str, ...]
    ) -> dict[str, tuple[str, bytes]] | None:
        """The files that are as the commit has them, or None if the harness's repository has them."""
        if not (snapshot.commit and snapshot.git_dir):
            return {}
        if self.repository.git.commit_of(snapshot.commit):
            return None
        git, listed, size = Git(Path(snapshot.git_dir)), {}, 0
        if not git.resolve(f"{snapshot.commit}^{{commit}}"):
            raise NotReplayable(f"the workspace was at commit {snapshot.commit}, which is gone. Fetch it")
        replaced = {*snapshot.files, *snapshot.deleted}
        for path, (mode, oid, length) in sized(git, snapshot.commit).items():
            if mode != SUBMODULE and path not in replaced and not f"{path}/".startswith(left_out):
                listed[path], size = (mode, oid), size + length
        if size > MAX_BYTES:
            raise too_large("its workspace, which is not in the harness's repository,")
        contents = git.blobs(oid for _, oid in listed.values())
        return {path: (listed[path][0], data or b"") for path, data in zip(listed, contents, strict=True)}

    def _context(self, start: ev.RunStarted) -> ev.Context | None:
        if start.context is None or start.context.kind == "value":
            return None  # A pickle cannot be redacted. The replayed parent saves the value again.
        if sum(file.size for file in start.context.files) > MAX_BYTES:
            raise too_large("its context")
        files = []
        for file in start.context.files:
            if is_env_file(file.path):
                raise NotReplayable(f"its context holds {file.path}, and such a file is never pinned")
            data = self.clean(self._original(start.run, file))
            moved = self.move(file.path)
            path = moved if moved.startswith(WORKSPACES) else Path(file.path).name
            files.append(ev.ContextFile(file.name, path, len(data), self.blobs.put(data)))
        return msgspec.structs.replace(start.context, files=tuple(files))

    def _original(self, run: str, file: ev.ContextFile) -> bytes:
        places = (
            self.source.folder / run / file.path,
            *(b.folder / file.sha256 for b in (self.source.blobs, self.blobs)),
        )
        for path in places:
            small = path.is_file() and path.stat().st_size == file.size
            if small and hashlib.sha256(data := path.read_bytes()).hexdigest() == file.sha256:
                return data
        raise NotReplayable(f"its context, {places[0]}, is gone or has changed")
