"""What an export of a run must leave out: the secrets that its harness or its log names."""

import os

from harness.models.keys import KEY_VARIABLES
from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.repo.trees import snapshot
from harness.runtime.mcp.variables import secret_variables
from harness.trajectory.redaction import Redactor
from harness.trajectory.store import Store


def redactor_for(repository: Repository, run: str) -> Redactor:
    store, config = Store(repository.runs), compile_tree(repository, snapshot(repository)).config
    used = {store.start(member).model.api_key_env or "" for member in store.family(run)}
    names = KEY_VARIABLES | config.key_variables | used | secret_variables(config.mcp.values())
    return Redactor(os.environ, names)
