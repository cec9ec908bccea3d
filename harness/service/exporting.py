"""What an export of a run must leave out: the secrets of its harness, its workspace and its models."""

import os

from harness.base.redaction import Redactor
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.trees import snapshot
from harness.proof.replay.masking import redactor_of_past
from harness.trajectory.store import Store


def redactor_of_run(repository: Repository, run: str) -> Redactor:
    store, config = Store(repository.runs), compile_tree(repository, snapshot(repository)).config
    return redactor_of_past(config, store, run, os.environ)
