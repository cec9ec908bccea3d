"""Replayed output is masked and cut as the run's was, and the two are compared with no secret in either."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from harness.base.conversation import Json
from harness.base.redaction import Redactor
from harness.base.settings import Config
from harness.kernel.output import Outputs
from harness.proof.replay.comparing import masked
from harness.proof.replay.recording import Recording, rewritten
from harness.runtime.secrets import Secrets
from harness.trajectory.outputs import CUT
from harness.trajectory.store import Store
from harness.workspace.store import Keeper


class Masking:
    def __init__(
        self, recording: Recording, config: Config, environ: Mapping[str, str], folder: Path
    ) -> None:
        self.secrets, self._environ, self.folder = Secrets(config), environ, folder
        texts = (getattr(event, "output", "") for log in recording.logs.values() for event in log)
        named = (cut["folder"] for text in texts if isinstance(text, str) and (cut := CUT.search(text)))
        self.moves = {each: str(folder) for each in named if "/cache/output/" in each}

    def outputs(self, to_recorded: Callable[[str], str]) -> Outputs:
        """With the recorded paths, a long output is cut at the same place and its file has the same name."""

        def masking() -> Callable[[str], str]:
            mask = self.secrets.redactor(self._environ).mask
            return lambda text: mask(to_recorded(text))

        outputs = Outputs(masking, self.folder)
        outputs.show_kept()
        return outputs

    def rename(self, recorded: str, replayed: str) -> None:
        """A long output's file is named for its content, durations and all, and a later cell may read it."""
        if (old := CUT.search(recorded)) and (new := CUT.search(replayed)):
            with suppress(OSError):  # It has that name already.
                (self.folder / old["name"]).hardlink_to(self.folder / new["name"])

    def as_logged(self, value: Json) -> Json:
        return self.secrets.redactor(self._environ).mask_json(value)

    def comparable(self, value: Json) -> Json:
        """A pin is redacted further than a log is, and a log from 0.1.0 not at all."""
        return rewritten(self.secrets.redactor(self._environ).json(value), masked)


def redactor_of_past(config: Config, store: Store, run: str, environ: Mapping[str, str]) -> Redactor:
    """It also knows the values in every `.env` that the run's checkpoints hold."""
    start = store.start(run)
    used = {store.start(member).model.api_key_env or "" for member in store.family(run)}
    keeper = Keeper(store.folder / start.root)
    with tempfile.TemporaryDirectory(prefix="harness-envs-") as folder:
        for blob in keeper.envs():
            Path(folder, f"{blob}.env").symlink_to(keeper.blobs.folder / blob)
        return Secrets(config, start.workspace, folder).redactor(environ, used)
