"""Replayed output is masked and cut as the run's was, and the two are compared with no secret in either."""

from collections.abc import Callable, Mapping
from pathlib import Path

from harness.conversation import Json
from harness.improve.replay.paths import masked, rewritten
from harness.improve.replay.recording import Recording
from harness.kernel.output import Outputs
from harness.runtime.secrets import Secrets
from harness.settings import Config
from harness.trajectory.outputs import CUT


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

    def as_logged(self, value: Json) -> Json:
        return self.secrets.redactor(self._environ).mask_json(value)

    def comparable(self, value: Json) -> Json:
        """A pin is redacted further than a log is, and a log from 0.1.0 not at all."""
        return rewritten(self.secrets.redactor(self._environ).json(value), masked)
