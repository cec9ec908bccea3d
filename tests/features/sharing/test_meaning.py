"""An import keeps what a file's place, its links and its tool's rules gave it."""

import re

import pytest

from harness.features.sharing.upstream import parse
from tests.support.shell import commit, git, harness, write

AGENT = "---\nname: {0}\ndescription: The {0}\n---\nWork.\n"


def prompt_in(folder):
    return harness("compile", "--task", "deploy", cwd=folder).stdout


def test_a_projects_memory_stays_in_that_project(tmp_path, isolated):
    shop, blog = tmp_path / "my.shop", tmp_path / "blog"
    for folder in (shop, blog):
        commit(folder, {"name": folder.name})
    memories = {re.sub(r"\W|_", "-", str(shop)): "Deploy with ship.sh.", "-gone-away": "Deploy with old.sh."}
    write(
        isolated / ".claude/projects", {f"{name}/memory/MEMORY.md": text for name, text in memories.items()}
    )
    assert "no longer at that path" in harness("import", "~/.claude").stdout
    assert re.findall(r"\w+\.sh", prompt_in(shop)) == ["ship.sh"]
    assert ".sh" not in prompt_in(blog)


def test_a_projects_agents_stay_in_that_project(tmp_path):
    commit(tmp_path / "shop", {".claude/agents/packer.md": AGENT.format("packer")})
    harness("import", ".", cwd=tmp_path / "shop")
    git(tmp_path / "shop", "rm", "-qr", ".claude")
    assert "packer" in prompt_in(tmp_path / "shop")
    assert "packer" not in prompt_in(".")


def test_a_persons_own_links_and_imports_are_followed(us, tmp_path, isolated):
    files = {
        "kept/CLAUDE.md": "Be brief. @more/tone.md",
        "kept/more/tone.md": "Stay calm.",
        "a.md": AGENT.format("a"),
    }
    write(tmp_path, files | {"kept/agents/b.md": AGENT.format("b")})
    (isolated / ".claude").symlink_to(tmp_path / "kept")
    (tmp_path / "kept/agents/a.md").symlink_to(tmp_path / "a.md")
    (tmp_path / "kept/loop").symlink_to(tmp_path / "kept")
    us("import", "~/.claude")
    assert [(e.name, e.repos) for e in us.compiled.entries] == [("claude", ()), ("a", ()), ("b", ())]
    assert "Stay calm." in us.text("prompts/claude.md")


def test_a_plugins_shared_scripts_come_along(us, tmp_path):
    call = "sh ${CLAUDE_PLUGIN_ROOT}/scripts/go.sh"
    files = {
        "skills/go/SKILL.md": f"---\nname: go\ndescription: Goes\n---\n{call}\n",
        "commands/run.md": call,
    }
    write(tmp_path / "kit", files | {".claude-plugin/plugin.json": "{}", "scripts/go.sh": "echo gone"})
    us("import", tmp_path / "kit")
    assert "sh ${CLAUDE_SKILL_DIR}/plugin/scripts/go.sh" in us.text("skills/go/SKILL.md")
    assert us.text("skills/go/plugin/scripts/go.sh") == "echo gone"
    assert "`skills['kit-files'].path`" in us.text("prompts/run.md")
    assert us.text("skills/kit-files/scripts/go.sh") == "echo gone"


def test_no_markdown_is_dropped_without_a_word(us, tmp_path):
    files = {"sales/a.md": AGENT.format("a"), "sales/bare.md": "# Bare\nSell.", "docs/notes.md": "Notes."}
    write(tmp_path / "team", files)
    items = us("import", tmp_path / "team")["items"]
    assert [e.name for e in us.compiled.entries] == ["a", "bare"]
    assert [item["origin"] for item in items if item["outcome"] == "left out"] == ["docs/"]


@pytest.mark.parametrize(
    ("copied", "read"),
    [
        ("https://example.com/a/b/tree/v2/skills/x", ("https://example.com/a/b", "v2", "skills/x")),
        ("https://example.com/a/b/blob/main/x/SKILL.md?plain=1", ("https://example.com/a/b", "main", "x")),
        ("https://example.com/g/s/b/-/tree/main/my%20x/", ("https://example.com/g/s/b", "main", "my x")),
        ("https://example.com/a/b/src/branch/main", ("https://example.com/a/b", "main", "")),
        ("github.com/a/b?tab=readme#top", ("https://github.com/a/b", "", None)),
    ],
)
def test_an_address_is_taken_as_a_browser_shows_it(tmp_path, copied, read):
    address = parse(copied, tmp_path)
    assert (address.given, address.ref, address.path) == read
