"""The gate: what a change to a harness must pass, judged by the policy and the cases of its base."""

from harness.improve.gate.gating import gate
from harness.improve.gate.records import recorded
from harness.improve.gate.rendering import junit, markdown
from harness.improve.gate.report import Finding, Level, LevelName, Live, Report

__all__ = ["Finding", "Level", "LevelName", "Live", "Report", "gate", "junit", "markdown", "recorded"]
