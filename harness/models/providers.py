"""The providers that we know by name, and finding their keys in the caller's environment."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from harness.base import programs
from harness.base.run_settings import ModelSettings
from harness.models.interface import MissingKey

_COMMAND_SECONDS = 60
fetched: dict[str, frozenset[str]] = {}  # every key that each `api_key_command` has given this process


class Provider(msgspec.Struct, frozen=True):
    keys: tuple[str, ...]
    url: str | None = None
    default: str | None = None  # the model that a key alone selects; the first with a key wins


PROVIDERS = {
    "anthropic": Provider(("ANTHROPIC_API_KEY",), "https://api.anthropic.com", "anthropic/claude-opus-5"),
    "openai": Provider(("OPENAI_API_KEY",), "https://api.openai.com/v1", "openai/gpt-5.6"),
    "gemini": Provider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "https://generativelanguage.googleapis.com/v1beta",
        "gemini/gemini-pro-latest",
    ),
    "openrouter": Provider(
        ("OPENROUTER_API_KEY",), "https://openrouter.ai/api/v1", "openrouter/deepseek/deepseek-v4-pro"
    ),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), "https://api.deepseek.com", "deepseek/deepseek-v4-pro"),
    "xai": Provider(("XAI_API_KEY",), "https://api.x.ai/v1", "xai/grok-4.7"),
    "mistral": Provider(("MISTRAL_API_KEY",), "https://api.mistral.ai/v1", "mistral/mistral-large-latest"),
    "groq": Provider(("GROQ_API_KEY",), "https://api.groq.com/openai/v1", "groq/openai/gpt-oss-120b"),
    "azure": Provider(("AZURE_API_KEY", "AZURE_OPENAI_API_KEY")),
    "azure_ai": Provider(("AZURE_AI_API_KEY",)),
    "cerebras": Provider(("CEREBRAS_API_KEY",)),
    "cohere_chat": Provider(("COHERE_API_KEY",)),
    "fireworks_ai": Provider(("FIREWORKS_AI_API_KEY", "FIREWORKS_API_KEY")),
    "huggingface": Provider(("HF_TOKEN", "HUGGINGFACE_API_KEY")),
    "moonshot": Provider(("MOONSHOT_API_KEY",)),
    "perplexity": Provider(("PERPLEXITYAI_API_KEY", "PERPLEXITY_API_KEY")),
    "together_ai": Provider(("TOGETHERAI_API_KEY", "TOGETHER_API_KEY")),
}

# Clouds sign requests in their own ways: litellm's argument, and the variable that fills it.
CLOUD_VARIABLES = {
    "bedrock": {
        "api_key": "AWS_BEARER_TOKEN_BEDROCK",
        "aws_access_key_id": "AWS_ACCESS_KEY_ID",
        "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
        "aws_session_token": "AWS_SESSION_TOKEN",
        "aws_region_name": "AWS_REGION",
        "aws_profile_name": "AWS_PROFILE",
    },
    "vertex_ai": {
        "vertex_credentials": "GOOGLE_APPLICATION_CREDENTIALS",
        "vertex_project": "VERTEXAI_PROJECT",
        "vertex_location": "VERTEXAI_LOCATION",
    },
}

# The providers that the direct client reaches. litellm reaches the others.
DIRECT = ("anthropic", "openai", "deepseek", "openrouter", "groq")
# Prefixes that say "OpenAI's protocol", and prefixes that name another one.
COMPATIBLE = ("openai", "hosted_vllm", "lm_studio")
OTHER_PROTOCOLS = ("anthropic", "gemini", "ollama_chat", "azure", "azure_ai", "cohere_chat", *CLOUD_VARIABLES)


def address(provider: str, environ: Mapping[str, str]) -> str | None:
    """Always stated when known, or litellm would take the one in the host's own environment."""
    stem = provider.removesuffix("_chat").upper()
    if chosen := environ.get(f"{stem}_BASE_URL") or environ.get(f"{stem}_API_BASE"):
        return chosen.strip()
    if provider == "ollama_chat":
        return "http://127.0.0.1:11434"
    return PROVIDERS[provider].url if provider in PROVIDERS else None


KEY_VARIABLES: frozenset[str] = frozenset(
    [name for provider in PROVIDERS.values() for name in provider.keys]
    + ["ANTHROPIC_AUTH_TOKEN", "OLLAMA_API_KEY", "AZURE_AD_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"]
    + ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
)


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
