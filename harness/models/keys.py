"""Finding a model's key in the caller's environment, and keeping it out of messages."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from harness import programs
from harness.models.interface import MissingKey
from harness.models.providers import PROVIDERS
from harness.settings import ModelSettings

KEY_VARIABLES: frozenset[str] = frozenset(
    [name for provider in PROVIDERS.values() for name in provider.keys]
    + ["ANTHROPIC_AUTH_TOKEN", "OLLAMA_API_KEY", "AZURE_AD_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"]
    + ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
)
_COMMAND_SECONDS = 60
fetched: dict[str, frozenset[str]] = {}  # every key that each `api_key_command` has given this process


class Key:
    """One model's key. `source` names the setting behind it, for error messages."""

    def __init__(self, settings: ModelSettings, provider: str, environ: Mapping[str, str]) -> None:
        self.value: str | None = None
        self.source = "`api_key_env` in harness.yaml (no key was sent)"
        self._settings, self._provider, self._environ = settings, provider, environ

    @property
    def renewable(self) -> bool:
        return bool(self._settings.api_key_command)

    async def load(self) -> None:
        settings, known = self._settings, PROVIDERS.get(self._provider)
        if command := settings.api_key_command:
            self._take(await self._run(command), "`api_key_command` in harness.yaml")
            fetched[command] = fetched.get(command, frozenset()) | {self.value or ""}
        elif settings.api_key_env:
            self._read((settings.api_key_env,), required=True)
        elif not settings.base_url:
            names = known.keys if known else (f"{self._provider.removesuffix('_chat').upper()}_API_KEY",)
            self._read(names, required=known is not None)
        elif known and known.url and urlsplit(known.url)[:2] == urlsplit(settings.base_url)[:2]:
            self._read(known.keys, required=True)

    def hide(self, text: str) -> str:
        """Providers quote a bad key back."""
        return text.replace(self.value, "[key]") if self.value and len(self.value) > 3 else text

    def _read(self, names: tuple[str, ...], *, required: bool) -> None:
        for name in names:
            if self._environ.get(name, "").strip():
                return self._take(self._environ[name], name)
        if required:
            raise MissingKey(
                f"{self._settings.name} needs a key, and {names[0]} is not set. "
                "Set it, or choose another model with --model."
            )
        return None

    def _take(self, value: str, source: str) -> None:
        value = value.strip().lstrip("\ufeff")
        if not (value and value.isascii() and value.isprintable()):
            raise MissingKey(f"{source} must give the key for {self._settings.name} as one line of ASCII.")
        self.value, self.source = value, source

    async def _run(self, command: str) -> str:
        import asyncio
        import subprocess

        where = f"`api_key_command` of {self._settings.name}"
        given = self._environ.get("PWD")  # The caller's, since a daemon's own folder is `/`.
        folder = Path(given) if given and Path(given).is_dir() else Path.cwd()
        programs.require(where, command, folder, self._environ)
        try:
            done = await asyncio.to_thread(
                subprocess.run,
                command,
                shell=True,
                cwd=folder,
                env={**self._environ, **programs.guarded_path(self._environ)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise MissingKey(f"{where} gave no key in {_COMMAND_SECONDS} seconds. Try it by hand.") from None
        if done.returncode:  # What it printed may hold the key.
            raise MissingKey(f"{where} ended with status {done.returncode}. Run it by hand to see why.")
        return done.stdout.decode(errors="replace")
