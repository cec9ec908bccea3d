"""What an export of a run must leave out: the secrets of its harness, its workspace and its models."""

import os

from harness.improve.replay.redacting import redactor_of_past
from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.repo.trees import snapshot
from harness.trajectory.redaction import Redactor
from harness.trajectory.store import Store


def redactor_of_run(repository: Repository, run: str) -> Redactor:
    store, config = Store(repository.runs), compile_tree(repository, snapshot(repository)).config
    return redactor_of_past(config, store, run, os.environ)
