"""The README's commands for a Claude Code user, with the real program, a real Gitea and a scripted model."""

import json
import os
import re
import shlex
import subprocess
import sys

from tests.entries.test_in_place import FILES
from tests.features.agents.conftest import PROGRAMS
from tests.features.team.conftest import Hosted
from tests.features.team.test_walk import PACKAGE, module
from tests.support.shell import call, commit, git, harness, write
from tests.support.wire import Say
from tests.test_docs import ROOT

LESSON = "Always run the linter before you finish."
SAVE = f"await harness.create('memory', 'lint', {LESSON!r}, reason='Said twice.')"


def session(home, folder, name):
    said = [("user", "Mend the build."), ("assistant", "Done."), ("user", LESSON), ("assistant", "I will.")]
    lines = [
        {"type": who, "cwd": str(folder), "message": {"content": f"{text} ({name})"}} for who, text in said
    ]
    write(home / ".claude/projects/any", {f"{name}.jsonl": "\n".join(map(json.dumps, lines))})


def scripted(body):
    text = json.dumps(body)
    if body.get("tools"):
        mend = ("Bash", {"command": "echo 'module.exports = (n) => n * 2;' > taxes.js"})
        return Say("Done.") if '"tool_result"' in text else Say(tools=[mend])
    if "breaks_rule" in text:
        return Say('{"reason": "Fine.", "breaks_rule": false}')
    if "Refine the harness" in text:
        return Say("Saved." if "Said twice" in text else f"```python\n{SAVE}\n```")
    return Say("Add a module that works out taxes.")


def test_last_weeks_sessions_become_a_gated_request(claude, tmp_path, model, gitea, isolated, monkeypatch):
    team = Hosted(tmp_path, model, gitea).begin({"package.json": PACKAGE, "CLAUDE.md": "Be brief.\n"})
    commit(team.theirs, module("taxes", "n * 2"), "Add taxes")
    monkeypatch.chdir(team.theirs)
    git(".", "branch", "-q", "--set-upstream-to", "origin/main")
    for name, folder in (("one", team.theirs), ("two", team.theirs), ("elsewhere", tmp_path)):
        session(isolated, folder, name)
    claude.server.otherwise = scripted
    monkeypatch.setenv("HARNESS_WITH", "")  # The commands run in this process, and set it.
    section = (ROOT / "README.md").read_text().partition("## With the agent that you already use")[2]
    commands = re.split(r"\n| && ", re.search(r"```sh\n(.*?)\n```", section, re.DOTALL)[1])
    assert len(commands) <= 5
    for program, *args in (shlex.split(line, comments=True) for line in commands):
        git(".", *args) if program == "git" else call(*args, stdin="y\n")

    assert re.search(r"A correction in 2 runs", claude.heard)
    assert "(elsewhere)" not in claude.heard
    body, branch = team.request(1)["body"], team.request(1)["head"]["ref"]
    assert re.search(r"(?i)live.*inconclusive", body)
    assert git(team.bare, "show", f"{branch}:.claude/rules/lint.md") == LESSON
    assert any(LESSON in json.dumps(each) for each in claude.server.requests if each.get("tools"))
    assert "were read before" in call("refine", "--from", "claude", "--with", "claude", expect=2).stderr


def test_a_run_gets_the_instructions_and_skills_that_claude_code_sends(claude, tmp_path, isolated):
    files = {
        "CLAUDE.md": "M-top @docs/a.md `@docs/b.md` (@docs/b.md)\n<!-- M-comment -->\n",
        "docs/a.md": "---\ntitle: M-header\n---\nM-a @c.md\n",
        "docs/b.md": "M-b",
        "docs/c.md": "M-c",
        ".claude/CLAUDE.md": "M-inner",
        "CLAUDE.local.md": "M-local",
        ".claude/rules/deep/r.md": "M-rule",
        ".claude/rules/s.md": "---\npaths: ['api/**']\n---\nM-later\n",
        ".claude/skills/a/SKILL.md": "---\ndescription: M-skill\nwhen_to_use: M-when\n---\nM-body\n",
        ".claude/skills/b/SKILL.md": "---\ndescription: M-hidden\ndisable-model-invocation: true\n---\nx\n",
        ".claude/commands/ops/ship.md": "M-command\n",
        ".claude/agents/a.md": "---\nname: a\ndescription: M-agent\n---\nM-spec\n",
        "api/CLAUDE.md": "M-folder",
    }
    commit(tmp_path / "shop", FILES | files)
    ours = harness("compile", cwd=tmp_path / "shop").stdout
    # It runs in a namespace with no network, so its server is started there too.
    inside = (
        "bwrap",
        "--unshare-net",
        "--dev-bind",
        "/",
        "/",
        sys.executable,
        "-c",
        _CAPTURE,
        PROGRAMS / "claude",
    )
    environ = {**os.environ, "PYTHONPATH": str(ROOT), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    theirs = subprocess.run(inside, cwd=tmp_path / "shop", env=environ, capture_output=True, text=True).stdout
    assert set(re.findall(r"M-[a-z]+\b", ours)) == set(re.findall(r"(?<![A-Z])M-[a-z]+\b", theirs))
    assert "M-top" in ours


_CAPTURE = """
import json, os, subprocess, sys
from tests.support.providers import Anthropic
from tests.support.wire import Say
server = Anthropic()
server.otherwise, server.typed = Say("Done."), False
environ = {**os.environ, "ANTHROPIC_BASE_URL": server.url}
subprocess.run([sys.argv[1], "-p", "Work."], env=environ, stdin=subprocess.DEVNULL, capture_output=True)
print(json.dumps(server.requests[0]))
"""
