"""Replay: a tree's real cells, run again in a scratch workspace, with the host's part read from the log."""

from harness.improve.replay.pinned import Pinned, pinned
from harness.improve.replay.replaying import replay_pinned, replay_run
from harness.improve.replay.report import Divergence, Report

__all__ = ["Divergence", "Pinned", "Report", "pinned", "replay_pinned", "replay_run"]
