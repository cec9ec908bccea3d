"""Models for a host that serves many commands: each hears its own notices, and means its own folder."""

import dataclasses
from pathlib import Path

from harness.models.catalog import Models
from harness.models.interface import Model, ModelChoice
from harness.service import server


class CallersModels(Models):
    def __init__(self) -> None:
        super().__init__(server.notice, server.confirm)

    async def open(self, choice: ModelChoice) -> Model:
        folder = Path(choice.environ.get("PWD", "/"))
        known = {
            alias: dataclasses.replace(settings, name=_placed(settings.name, folder))
            for alias, settings in choice.known.items()
        }
        name = choice.name if not choice.name or choice.name in known else _placed(choice.name, folder)
        return await super().open(dataclasses.replace(choice, name=name, known=known))


def _placed(name: str, folder: Path) -> str:
    kind, _, path = name.strip().partition("/")
    is_file = kind == "recorded" or (kind == "local" and path.lower().endswith(".gguf"))
    return f"{kind}/{folder / Path(path).expanduser()}" if is_file and path else name
