"""The real Claude Code and Codex, against strict scripted servers.

Under bubblewrap they run in a namespace with no network, into which only the server's port is passed.
"""

import json
import os
from pathlib import Path

import pytest

from harness.kernel import sandbox
from tests.support.providers import Anthropic, Responses
from tests.support.shell import commit, harness, write
from tests.support.wire import Say

PROGRAMS = Path(__file__).parents[3] / ".venv/agents/node_modules/.bin"


class Agent:
    """`obeys` is given the request as text, and returns the shell command for the first turn."""

    def __init__(self, name, server, guide):
        self.name, self.server, self.guide = name, server, guide

    def shell(self, line):
        call = ("Bash", {"command": line}) if self.name == "claude" else ("exec_command", {"cmd": line})
        return Say(tools=[call])

    def obeys(self, choose):
        def step(body):
            text = json.dumps(body)
            return (
                Say("Done.")
                if '"tool_result"' in text or '"function_call_output"' in text
                else self.shell(choose(text))
            )

        self.server.otherwise = step

    @property
    def heard(self):
        return json.dumps(self.server.requests)


def agent_named(name, home, monkeypatch):
    if not (PROGRAMS / name).exists():
        pytest.skip("`make .venv/agents` installs Claude Code and Codex")
    if sandbox.best()[0] != "bubblewrap":
        pytest.skip("their namespace needs bubblewrap")
    monkeypatch.setenv("PATH", f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}")
    if name == "claude":
        server = Anthropic()
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key-of-no-account")
        write(home / ".claude", {"settings.json": '{"model": "claude-opus-5"}', "CLAUDE.md": "PERSONAL NOTE"})
        return Agent(name, server, "CLAUDE.md")
    server = Responses()
    server.typed = False  # Codex sends fields that the SDK's types lack. The documented rules still hold.
    provider = (
        f'[model_providers.own]\nbase_url = "{server.url}"\nwire_api = "responses"\nrequest_max_retries = 0\n'
    )
    settings = (
        f'model = "gpt-5.6"\nmodel_provider = "own"\ndeveloper_instructions = "PERSONAL NOTE"\n{provider}'
    )
    write(home / ".codex", {"config.toml": settings, "AGENTS.md": "PERSONAL NOTE"})
    return Agent(name, server, "AGENTS.md")


@pytest.fixture(params=["claude", "codex"])
def agent(request, isolated, monkeypatch):
    made = agent_named(request.param, isolated, monkeypatch)
    yield made
    made.server.close()


@pytest.fixture
def claude(isolated, monkeypatch):
    made = agent_named("claude", isolated, monkeypatch)
    yield made
    made.server.close()


class Shop:
    """A project whose only harness is an instruction file and some cases."""

    def __init__(self, top, guide="CLAUDE.md", cases=1, more=""):
        self.top = top
        case = "task: Write the answer.\nhidden: hidden\ncheck: {command: sh check.sh}\n" + more
        files = {f".harness/evals/case-{n}.yaml": case for n in range(cases)}
        files[".harness/evals/hidden/check.sh"] = "grep -q RIGHT answer # FIXED TEST\n"
        commit(top, files | {guide: "Always answer RIGHT.\n"})

    def __call__(self, *args, **options):
        return harness(*args, cwd=self.top, **options)

    def attempt(self, *flags, expect=0):
        return self("eval", *flags, "--json", expect=expect).json["attempts"][0]
