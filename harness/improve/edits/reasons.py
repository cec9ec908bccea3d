"""Why an edit was turned down, as it may be committed and shown to a refiner."""

import os
from pathlib import Path

from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.repo.trees import snapshot
from harness.runtime.secrets import redactor_for


def shareable(repository: Repository, workspace: Path | None, reason: str) -> str:
    """A person who refuses an edit for holding a secret may well quote it."""
    if not reason.strip():
        return reason
    config = compile_tree(repository, snapshot(repository), strict=False).config
    return redactor_for(config, workspace or repository.top, os.environ).text(reason)
