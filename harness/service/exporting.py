"""What an export of a run must leave out: the secrets of its harness, its workspace and its models."""

import os

from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.repo.trees import snapshot
from harness.runtime.secrets import redactor_for
from harness.trajectory.redaction import Redactor
from harness.trajectory.store import Store


def redactor_of_run(repository: Repository, run: str) -> Redactor:
    store, config = Store(repository.runs), compile_tree(repository, snapshot(repository)).config
    used = {store.start(member).model.api_key_env or "" for member in store.family(run)}
    return redactor_for(config, store.start(run).workspace, os.environ, used)
