"""Replaying a run of this machine, or a pinned recording. Both block: in a loop, use a thread."""

import asyncio
import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.layer import Trees
from harness.base.settings import Config
from harness.entries import layers
from harness.entries import trust as trusting
from harness.entries.repository import Repository
from harness.entries.trees import snapshot, tree_at
from harness.kernel.scratch import remove_tree
from harness.proof.replay.outcome import Replayed
from harness.proof.replay.player import CellTally, Diverged, Manner, Player
from harness.proof.replay.recording import (
    FOLDER,
    Pinned,
    Recording,
    extract,
    kept,
    load,
    of_run,
    own_edits,
    with_edits,
)
from harness.proof.replay.stage import Stage
from harness.trajectory.events import WorkspaceRecorded
from harness.trajectory.store import Store


def replay_named(
    repository: Repository, reference: str, workspace: Path, revision: str | None, *, loose: bool, trust: bool
) -> Replayed:
    """A run by any of its names, or recordings/NAME as it is on disk."""
    tree = None if revision is None else tree_at(repository, revision)
    before, slash, name = reference.rstrip("/").rpartition("/")
    folder = repository.folder / FOLDER / name
    if slash and before.endswith("recordings") and folder.is_dir():
        return replay(repository, load(folder), tree or snapshot(repository), loose=loose, trust=trust)
    run = Store(repository.runs).resolve(reference, workspace)
    return replay_run(repository, run, tree, loose=loose, trust=trust)


def replay_run(
    repository: Repository,
    run: str,
    tree: str | None = None,
    *,
    loose: bool = False,
    trust: bool = False,
    environ: Mapping[str, str] = os.environ,
) -> Replayed:
    """Replay the family that `run` is part of: as recorded, or on the harness `tree` under its own edits."""
    return replay(repository, of_run(repository, run), tree, loose=loose, trust=trust, environ=environ)


def replay_pinned(
    repository: Repository,
    recording: Pinned,
    tree: str,
    *,
    loose: bool = False,
    trust: bool = False,
    config: Config | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Replayed:
    """`config`, such as that of a change's base, sets up the kernel in place of the tree's own."""
    with scratch_folder() as folder:
        try:
            extract(repository, recording, folder)
            loaded = load(folder)
        except UsageError as error:
            reason = str(error).replace(str(folder), recording.path)
            return Replayed(recording.name, "not replayable", reason=reason)
        report = replay(repository, loaded, tree, loose=loose, trust=trust, config=config, environ=environ)
        reason_shown = report.reason and report.reason.replace(str(folder), recording.path)
        return dataclasses.replace(report, reason=reason_shown)


def replay(
    repository: Repository,
    recording: Recording,
    tree: str | None,
    *,
    loose: bool = False,
    learn: bool = False,
    trust: bool = False,
    config: Config | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Replayed:
    try:
        trees = {
            recorded: with_edits(repository, tree, own_edits(repository, recording, recorded))
            if tree
            else kept(repository, recorded)
            for recorded in recording.harness_trees()
        }
        first = Trees(trees[recording.root.tree], recording.root.layers)
        for each in recording.other_layers():
            kept(Repository.open(each.folder), each.tree)
        compiled = layers.compile_layers(repository, first)
        if not trust:
            layers.require_trust(layers.parts_of(repository, first))
        with scratch_folder() as folder:
            stage = Stage(repository, recording, config or compiled.config, trees, folder, dict(environ))
            return asyncio.run(_walk(stage, "learning" if learn else "loose" if loose else "strict"))
    except trusting.Untrusted:
        raise
    except UsageError as error:
        return Replayed(recording.root.run, "not replayable", reason=str(error))


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="harness-replay-")).resolve()
    try:
        yield folder
    finally:
        remove_tree(folder)


async def _walk(stage: Stage, manner: Manner) -> Replayed:
    recording, tally, divergence = stage.recording, CellTally(), None
    players = {run: Player(stage, run, tally, manner) for run in recording.logs}
    timeline = recording.timeline()
    last = {recording.start(run).workspace: event for run, event in timeline}
    try:
        for run, event in timeline:
            if isinstance(event, WorkspaceRecorded):
                await stage.restore(event)
            else:
                await players[run].play(event)
            if last[(start := recording.start(run)).workspace] is event:
                await stage.leave(start)
    except Diverged as diverged:
        divergence = diverged.divergence
    finally:
        try:
            await asyncio.gather(*(player.close() for player in players.values()))
        finally:
            await stage.close()
    if divergence and stage.lacking:
        reason = f"{divergence}, and its project's environment could not be set up. {stage.lacking}"
        return Replayed(recording.root.run, "not replayable", cells=tally.cells, reason=reason)
    return Replayed(
        recording.root.run,
        "diverged" if divergence else "identical",
        len(players),
        tally.cells,
        tally.uncompared,
        divergence,
        unstable=tuple(tally.unstable),
        warnings=(stage.warning,) if stage.warning else (),
        lines=tally.lines,
        skill_calls=tally.skill_calls,
        skills=tuple(sorted(tally.skills)),
        masked=tally.masked,
        variants=tally.variants,
    )
