"""Telling a process that an agent started from a person's own. It stops a slip, not a determined program."""

import os
from collections.abc import Mapping

from harness.base.errors import UsageError

MARKER = "HARNESS_AGENT"


def marked(environ: Mapping[str, str]) -> dict[str, str]:
    return {**environ, MARKER: "1"}


def require_person(deed: str) -> None:
    if MARKER in os.environ:
        raise UsageError(f"Only a person can {deed}, and an agent started this process ({MARKER} is set).")
