"""Codex, through `codex exec`. Its log on disk has each request's tokens, and what it prints does not."""

import asyncio
import json
import tomllib
from contextlib import suppress
from pathlib import Path

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.features.other_agents.adapters.interface import (
    Errand,
    Launch,
    Progress,
    answers,
    host_of,
    linked,
)
from harness.features.other_agents.readers import read_codex
from harness.features.other_agents.sessions import folder_of
from harness.features.other_agents.translation import Record, Translation, load, string, table

_HOSTS = ("api.openai.com", "chatgpt.com", "auth.openai.com")
# The rest of the person's settings may be instructions, servers or a key.
_CHOICES = ("model", "model_reasoning_effort")
_OF_A_PROVIDER = ("base_url", "wire_api", "env_key", "requires_openai_auth", "request_max_retries")


class Codex:
    title, format = "Codex", "agents-md"

    def __init__(self, errand: Errand, home: Path) -> None:
        self._errand, self._home = errand, home
        self._records: list[Record] = []

    def launch(self) -> Launch:
        errand, own = self._errand, folder_of("codex", self._errand.environ)
        theirs = _settings(own / "config.toml")
        settings = {key: theirs[key] for key in _CHOICES if key in theirs} | {"web_search": "disabled"}
        settings |= {"model": errand.model} if errand.model else {}
        chosen = table(table(theirs.get("model_providers")).get(string(theirs.get("model_provider"))))
        provider = {key: chosen[key] for key in _OF_A_PROVIDER if key in chosen}
        if url := errand.base_url or (not provider and errand.environ.get("OPENAI_BASE_URL")):
            provider = {"base_url": url, "wire_api": "responses"}
            # A provider's usual key goes only where the person's own variable sends it.
            provider |= (
                {"env_key": "OPENAI_API_KEY"}
                if not errand.base_url and "OPENAI_API_KEY" in errand.environ
                else {}
            )
        if provider:
            settings |= {"model_provider": "chosen", "model_providers.chosen.name": "chosen"}
            settings |= {f"model_providers.chosen.{key}": value for key, value in provider.items()}
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
        (self._home / "config.toml").write_text("".join(lines), encoding="utf-8")
        # Its own sandbox cannot start inside ours.
        words = (
            "codex",
            "exec",
            "--json",
            "--skip-git-repo-check",
            "--dangerously-bypass-approvals-and-sandbox",
        )
        keys = ("OPENAI_API_KEY", "CODEX_API_KEY", *filter(None, [string(provider.get("env_key"))]))
        hosts = (host_of(string(provider["base_url"])),) if "base_url" in provider else _HOSTS
        logins = linked(own / "auth.json", self._home)
        return Launch((*words, "-"), {"CODEX_HOME": str(self._home)}, keys, hosts, logins)

    async def talk(self, process: asyncio.subprocess.Process) -> None:
        errand = self._errand
        async for record in answers(process, "\n\n".join(filter(None, (errand.instructions, errand.task)))):
            self._records.append(record)

    def progress(self) -> Progress:
        log = Translation()
        # It writes in its home, so a link there could lead to any file of the person's.
        for path in sorted(p for p in self._home.glob("sessions/*/*/*/*.jsonl") if p.resolve() == p):
            with suppress(UsageError):  # It has only just begun the file.
                read_codex(load(path)[1], log)
        answer = ""
        for record in self._records:
            match record:
                case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                    answer = text
                case {"type": "turn.completed"}:
                    return Progress(log, answer)
                case {"type": "turn.failed"}:
                    return Progress(log, fault=string(table(record.get("error")).get("message")))
        return Progress(log)


def _settings(path: Path) -> dict[str, Json]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Codex's settings, {path}, cannot be read: {error}. Mend them.") from error
