"""The gate: what a change to a harness must pass, judged by the policy and the cases of its base."""

from harness.proof.gate.gating import gate
from harness.proof.gate.rendering import junit, markdown
from harness.proof.gate.report import Finding, GateReport, Level, LevelName, Live, outdated, recorded

__all__ = [
    "Finding",
    "GateReport",
    "Level",
    "LevelName",
    "Live",
    "gate",
    "junit",
    "markdown",
    "outdated",
    "recorded",
]
