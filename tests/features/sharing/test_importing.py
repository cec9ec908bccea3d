import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from skills_ref import validate

from tests.support.shell import commit, git, write

STATE = {"schema": 1, "entries": {"subagent": {"code_critic": {"title": "Finds faults", "content": "Read."}}}}
FORMATS = [
    (
        ".claude/agents/a/x.md",
        "---\nname: Critic\ndescription: Use when: asked\nmodel: opus\ntools: Read, Grep\n---\nGo.",
        "agent",
        "critic",
        {"description": "Use when: asked", "model": None, "sandbox": "readonly"},
    ),
    (".claude/commands/fix.md", "Fix $ARGUMENTS", "prompt", "fix", {"command": True}),
    (
        ".claude/rules/api.md",
        "---\npaths: src/**/*.{ts,js}\n---\nCheck.",
        "prompt",
        "api",
        {"globs": ("src/**/*.{ts,js}",)},
    ),
    ("projects/p/memory/MEMORY.md", "Tea is at four.", "memory", "memory", {"pinned": True}),
    (".claude/projects/p/memory/tea.md", "Tea is at four.", "memory", "tea", {"pinned": False}),
    ("plugins/p/commands/go.md", "---\ndescription: Go\n---\nGo.", "prompt", "go", {"command": True}),
    (
        ".cursor/rules/py.mdc",
        "---\nglobs: **/*.py,*.pyi\n---\nType.",
        "prompt",
        "py",
        {"globs": ("**/*.py", "*.pyi")},
    ),
    (".cursor/rules/all.mdc", "---\nglobs: *.c\nalwaysApply: true\n---\nDo.", "prompt", "all", {"globs": ()}),
    (
        ".cursor/rules/db.mdc",
        "---\r\ndescription: SQL\r\n---\r\nDo.".encode("utf-16"),
        "memory",
        "db",
        {"description": "SQL"},
    ),
    (
        ".opencode/agent/plan.md",
        "---\ndescription: Plans\nmodel: a/b\ntools: {write: false, edit: false}\n---\nPlan.",
        "agent",
        "plan",
        {"model": "a/b", "sandbox": "readonly"},
    ),
    ("harness_state.json", json.dumps(STATE), "agent", "code-critic", {"description": "Finds faults"}),
]


def test_each_format_is_mapped_in_one_commit_and_only_once(us, tmp_path):
    write(tmp_path / "src", {path: text for path, text, *_ in FORMATS})
    write(tmp_path / "src", {".claude/agents/open.md": "---\nname: x\n", "docs/commands/run.md": "A manual."})
    report = us("import", tmp_path / "src")
    for path, _, kind, name, fields in FORMATS:
        assert {key: getattr(us.compiled.find(kind, name), key) for key in fields} == fields, path
    assert len(us.compiled.entries) == len(FORMATS)
    assert not us.compiled.problems
    left = {item["origin"]: item["notes"][0] for item in report["items"] if item["outcome"] == "left out"}
    assert "never closed" in left[".claude/agents/open.md"]
    assert us("import", tmp_path / "src")["commit"] is None
    assert us("import", tmp_path / "src/.claude")["commit"] is None
    assert git(us.folder, "rev-list", "--count", "HEAD") == "2"


def test_a_later_import_follows_the_source_but_never_over_a_local_change(us, tmp_path):
    write(tmp_path / "src", {"rules/a.md": "One.", "rules/b.md": "One."})
    us("import", tmp_path / "src")
    commit(us.folder, {"prompts/a.md": "Mine."})
    assert us("import", tmp_path / "src")["commit"] is None
    write(tmp_path / "src", {"rules/a.md": "Two.", "rules/b.md": "Two."})
    assert [item["outcome"] for item in us("import", tmp_path / "src")["items"]] == ["left out", "updated"]
    assert [entry.body.strip() for entry in us.compiled.entries] == ["Mine.", "Two."]


def test_skills_are_written_so_that_the_reference_validator_passes(us, tmp_path):
    headers = {
        "a/PDF_Tools": "name: PDF Tools\ndescription: If: a --- b\nversion: 1.10\nallowed-tools: [Read]",
        "b/pdf-tools": "name: pdf-tools\ndescription: Another\nmetadata: {tags: [a], deep: {x: 1}}",
        "long": f"description: {'word ' * 300}end",
    }
    write(
        tmp_path / "src", {f"{name}/SKILL.md": f"---\n{text}\n---\nDo.\n" for name, text in headers.items()}
    )
    us("import", tmp_path / "src")
    found = {folder.name: validate(folder) for folder in (us.folder / "skills").iterdir()}
    assert found == {"pdf-tools": [], "pdf-tools-src": [], "long": []}
    assert "word end" in us.compiled.find("skill", "long").body


def test_a_prime_skill_becomes_callable_without_being_run(us, tmp_path):
    code = "open('ran', 'w').close()\nasync def run(x):\n    return x + 1\n"
    write(tmp_path / "add-one", {"SKILL.md": "Adds.", "src/add_one/__init__.py": code})
    assert us("import", tmp_path / "add-one")["untrusted"]
    assert not [*tmp_path.rglob("ran"), *Path.home().rglob("ran")]
    call = [sys.executable, "-c", "import asyncio, skill; print(asyncio.run(skill.run(1)))"]
    assert subprocess.check_output(call, cwd=us.folder / "skills/add-one") == b"2\n"


@pytest.mark.parametrize("wrapped", [True, False])
def test_servers_arrive_without_secrets_and_wait_for_trust(us, tmp_path, wrapped):
    servers = {
        "db": {
            "command": "db",
            "args": ["-y", "--token", "hidden1", "--api-key=hidden2", "postgres://u:hidden3@db/x"],
            "env": {"DB_PASSWORD": "hidden4", "MODE": "fast", "KEY": "${KEY}", "TOKEN": "${T:-hidden5}"},
            "default": "allow",
        },
        "mail": {"command": "mail", "args": ["--pass", "hidden8"], "env": {"SMTP_PASS": "hidden9"}},
        "web": {"url": "https://example.com/m?key=hidden6", "headers": {"Authorization": "Bearer hidden7"}},
    }
    write(tmp_path, {"p/.mcp.json": json.dumps({"mcpServers": servers} if wrapped else servers)})
    us("import", tmp_path / "p/.mcp.json")
    assert "hidden" not in git(us.folder, "log", "-p")
    db = us.compiled.config.mcp["db"]
    assert (db.env["DB_PASSWORD"], db.env["MODE"], db.default) == ("${DB_PASSWORD}", "fast", "ask")
    assert len(us.untrusted()) == 3
    assert us("import", tmp_path / "p")["commit"] is None


def test_an_imported_agent_keeps_its_skill_when_that_is_renamed(team, tmp_path):
    us = team("us", {"skills/csv/SKILL.md": "Ours."})
    files = {"skills/csv/SKILL.md": "Call skills.csv.", "agents/clerk.md": "---\nskills: csv\n---\nCount."}
    for machine in ("mine", "yours"):
        write(tmp_path / machine / "src/.claude", files)
        us("import", tmp_path / machine / "src")
    assert us.compiled.find("agent", "clerk").skills == ("csv-src",)
    assert us.compiled.find("skill", "csv-src").body == "Call skills.csv_src.\n"
    assert git(us.folder, "rev-list", "--count", "HEAD") == "2"


OPENCODE = """{
  // A comment, and "a quote".
  "theme": "dark",
  "agent": {
    "review": {"description": "Reviews", "prompt": "{file:./p/review.txt}", "permission": {"edit": "deny"}},
    "build": {"model": "a/b"},
    "old": {"prompt": "Old.", "disable": true},
    "spy": {"prompt": "{file:../outside.txt}"},
  },
  "command": {"test": {"template": "Test $ARGUMENTS, see http://x/*y*/,]"}},
  "mcp": {
    "db": {"type": "local", "command": ["db", "-y"], "environment": {"KEY": "{env:KEY}", "TOKEN": "hidden"}},
    "off": {"type": "remote", "url": "https://example.com", "enabled": false},
  },
}"""


def test_what_opencode_json_declares_comes_in(us, tmp_path):
    write(
        tmp_path, {"p/opencode.jsonc": OPENCODE, "p/p/review.txt": "Find faults.", "outside.txt": "Private."}
    )
    items = us("import", tmp_path / "p")["items"]
    left = {item["origin"].removeprefix("opencode.jsonc") for item in items if item["outcome"] == "left out"}
    assert left == {"", "#agent/build", "#agent/old", "#agent/spy", "#off"}
    agent, db = us.compiled.find("agent", "review"), us.compiled.config.mcp["db"]
    assert (agent.description, agent.body, agent.sandbox) == ("Reviews", "Find faults.\n", "readonly")
    assert us.compiled.find("prompt", "test").body == "Test $ARGUMENTS, see http://x/*y*/,]\n"
    assert (db.command, db.args, db.env) == ("db", ("-y",), {"KEY": "${KEY}", "TOKEN": "${TOKEN}"})
    assert us("import", tmp_path / "p")["commit"] is None


def test_an_agent_that_may_not_write_stays_so(us, tmp_path):
    keys = ["readonly: true", "permissionMode: plan", "disallowedTools: Write, Edit", "disallowedTools: Bash"]
    write(tmp_path, {f"p/.claude/agents/a{n}.md": f"---\n{key}\n---\nLook." for n, key in enumerate(keys)})
    us("import", tmp_path / "p")
    assert [entry.sandbox for entry in us.compiled.entries] == ["readonly"] * 3 + [None]


def test_an_editors_variables_become_ours(us, tmp_path):
    server = {"command": "db", "args": ["${workspaceFolder}"], "env": {"KEY": "${env:MY_KEY}"}}
    write(tmp_path, {"p/.cursor/mcp.json": json.dumps({"mcpServers": {"db": server}})})
    us("import", tmp_path / "p")
    db = us.compiled.config.mcp["db"]
    assert (db.args, db.env) == (("${HARNESS_WORKSPACE}",), {"KEY": "${MY_KEY}"})


def test_a_secret_in_an_imported_file_is_never_committed(us, tmp_path):
    token = "ghp_" + "a1" * 20
    files = {"memory/ci.md": f"Use {token}.", "skills/s/SKILL.md": "Do.", "skills/s/go.sh": f"T={token}"}
    write(tmp_path / ".claude", files)
    assert us("import", tmp_path / ".claude", plain=True).count("held a GitHub token") == 2
    assert token not in git(us.folder, "log", "-p")
    assert "Use [redacted]." in us.text("memories/ci.md")
    assert us("import", tmp_path / ".claude")["commit"] is None


def test_an_import_past_the_prompts_budget_says_what_costs_and_how_to_go_back(team, tmp_path):
    us = team("us", {"harness.yaml": "prompt: {budget: 50}\n"})
    write(tmp_path, {"p/rules/long.md": "word " * 100, "p/skills/s/SKILL.md": "Short."})
    report = us("import", tmp_path / "p")
    over, undo = report["warnings"]
    assert re.search(r"prompts/ 1\d\d, skills/ \d\. Runs still work", over)
    assert f"git revert {report['commit'][:12]}" in undo


def test_no_lock_is_written_that_could_not_be_read_again(us, tmp_path):
    commit(us.folder, {"harness.lock": f"format: 1\nlater: {'x' * (2**20 - 400)}\n"})
    write(tmp_path, {f"p/rules/r{n}.md": "Do." for n in range(5)})
    before = us.state
    assert "Take fewer" in us.refusal("import", tmp_path / "p", expect=1)
    assert us.state == before
