"""The gate: what a change to a harness must pass, judged by the policy and the cases of its base."""

from harness.proof.gate.gating import gate
from harness.proof.gate.rendering import junit, markdown
from harness.proof.gate.report import Finding, Level, LevelName, Live, Report, recorded

__all__ = ["Finding", "Level", "LevelName", "Live", "Report", "gate", "junit", "markdown", "recorded"]
