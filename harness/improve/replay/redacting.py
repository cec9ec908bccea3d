"""The redactor for a run that has ended, whose `.env` files may have changed or gone since."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness.runtime.secrets import Secrets
from harness.settings import Config
from harness.trajectory.redaction import Redactor
from harness.trajectory.store import Store
from harness.workspace.store import Keeper


def redactor_of_past(config: Config, store: Store, run: str, environ: Mapping[str, str]) -> Redactor:
    """It also knows the values in every `.env` that the run's checkpoints hold."""
    start = store.start(run)
    used = {store.start(member).model.api_key_env or "" for member in store.family(run)}
    keeper = Keeper(store.folder / start.root)
    with tempfile.TemporaryDirectory(prefix="harness-envs-") as folder:
        for blob in keeper.envs():
            Path(folder, f"{blob}.env").symlink_to(keeper.blobs.folder / blob)
        return Secrets(config, start.workspace, folder).redactor(environ, used)
