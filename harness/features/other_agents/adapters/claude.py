"""Claude Code, through `claude -p`."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

from harness.base.conversation import Usage
from harness.features.other_agents.adapters.interface import (
    Errand,
    Launch,
    Progress,
    answers,
    host_of,
    linked,
)
from harness.features.other_agents.readers import read_claude_code
from harness.features.other_agents.sessions import folder_of
from harness.features.other_agents.translation import Record, Translation, number, string, table

_HOSTS = ("api.anthropic.com", "platform.claude.com", "console.anthropic.com")  # The last two renew a login.
_LIMITS = {"error_max_turns": "turns", "error_max_budget_usd": "cost"}
_VARIABLES = {
    "IS_SANDBOX": "1",  # Without it, root may not skip the questions.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_MAX_RETRIES": "3",
}


class Claude:
    title, format = "Claude Code", "claude"

    def __init__(self, errand: Errand, home: Path) -> None:
        self._errand, self._home = errand, home
        self._records: list[Record] = []

    def launch(self) -> Launch:
        errand, own = self._errand, folder_of("claude", self._errand.environ)
        words = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--strict-mcp-config"]
        words += ["--no-session-persistence", "--dangerously-skip-permissions"]
        if errand.instructions is None:
            words += ["--disallowedTools", "WebSearch,WebFetch"]  # The provider would search for the fix.
        else:
            (self._home / "instructions").write_text(errand.instructions, encoding="utf-8", errors="replace")
            words += ["--tools", "", "--system-prompt-file", str(self._home / "instructions")]
        model = errand.model or (None if errand.environ.get("ANTHROPIC_MODEL") else _chosen_model(own))
        options = {"model": model, "max-turns": errand.limits.turns, "max-budget-usd": errand.limits.cost}
        words += [f"--{name}={value}" for name, value in options.items() if value]
        url = (errand.base_url or errand.environ.get("ANTHROPIC_BASE_URL", "")).removesuffix("/v1")
        return Launch(
            tuple(words),
            {
                **_VARIABLES,
                "CLAUDE_CONFIG_DIR": str(self._home),
                **({"ANTHROPIC_BASE_URL": url} if url else {}),
            },
            ("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_TOKEN"),
            (host_of(url),) if url else _HOSTS,
            linked(own / ".credentials.json", self._home),
        )

    async def talk(self, process: asyncio.subprocess.Process) -> None:
        async for record in answers(process, self._errand.task):
            self._records.append(record)

    def progress(self) -> Progress:
        log = Translation()
        read_claude_code([each for each in self._records if each.get("type") in ("user", "assistant")], log)
        if not (result := next((r for r in self._records[::-1] if r.get("type") == "result"), None)):
            return Progress(log)
        total, said = _total(result), string(result.get("result")) or str(result.get("errors") or "")
        if limit := _LIMITS.get(string(result.get("subtype"))):
            return Progress(log, limit=limit, total=total)
        if result.get("is_error"):
            return Progress(log, fault=said or string(result.get("subtype")), total=total)
        return Progress(log, said, total=total)


def _chosen_model(own: Path) -> str:
    with suppress(OSError, ValueError):
        return string(table(json.loads((own / "settings.json").read_bytes())).get("model"))
    return ""


def _total(result: Record) -> Usage:
    """With its subagents, which `usage` leaves out."""
    used = [table(each) for each in table(result.get("modelUsage")).values()]
    fresh, written, cached, out = (
        sum(number(each.get(f"{key}Tokens")) for each in used)
        for key in ("input", "cacheCreationInput", "cacheReadInput", "output")
    )
    cost = result.get("total_cost_usd")
    return Usage(
        fresh + written + cached, out, cached, float(cost) if isinstance(cost, int | float) else None
    )
