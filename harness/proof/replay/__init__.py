"""Replay: a family's real cells, run again in a scratch workspace, with the host's part read from the log."""

from harness.proof.replay.outcome import Divergence, Replayed
from harness.proof.replay.recording import Pinned, pinned
from harness.proof.replay.replaying import replay_pinned, replay_run

__all__ = ["Divergence", "Pinned", "Replayed", "pinned", "replay_pinned", "replay_run"]
