import pytest
from skills_ref import validate

from tests.support.shell import write

FILES = {
    "prompts/style.md": "---\nglobs: ['*.py']\n---\nBe typed.",
    "prompts/fix.md": "---\ncommand: true\n---\nFix $ARGUMENTS",
    "agents/critic.yaml": "prompt: Find faults.",
    "skills/Odd_Name/SKILL.md": "---\ndescription: Use when: odd\nlocked: true\n---\nBe odd.",
    "skills/Odd_Name/scripts/go.sh": "echo open-sesame-1234\n",
    "memories/key.md": "---\nrepos: shop\n---\nThe key is open-sesame-1234.",
    "memories/old.md": "---\nexpires: 2001-01-01\n---\nUnwanted.",
    "memories/far.md": "---\nrepos: other\n---\nUnwanted.",
}


@pytest.mark.parametrize(
    ("target", "folder"), [("claude", ".claude"), ("cursor", ".cursor"), ("agents-md", ".agents")]
)
def test_an_export_is_scoped_redacted_valid_and_kept_fresh(team, tmp_path, monkeypatch, target, folder):
    monkeypatch.setenv("SHOP_API_KEY", "open-sesame-1234")
    us, shop = team("us", FILES), tmp_path / "shop"
    us("export", "--to", target, shop, "--check", expect=1)
    assert not shop.exists()
    us("export", "--to", target, shop)
    text = "".join(path.read_text() for path in shop.rglob("*") if path.is_file())
    assert all(
        words in text for words in ("Be typed.", "*.py", "Fix $ARGUMENTS", "Find faults.", "The key is")
    )
    assert "Unwanted" not in text
    assert "sesame" not in text
    assert validate(shop / folder / "skills/odd-name") == []
    us("export", "--to", target, shop, "--check")
    (us.folder / "agents/critic.yaml").unlink()
    assert f"{folder}/agents/critic.md" in us("export", "--to", target, shop, "--check", expect=1)["stale"]
    us("export", "--to", target, shop)
    assert not (shop / folder / "agents").exists()
    assert "to import" in us.refusal("import", shop / folder)


def test_files_that_no_export_wrote_are_left_alone(team, tmp_path):
    us, shop = team("us", FILES), tmp_path / "shop"
    write(shop, {".claude/agents/critic.md": "Mine.", "AGENTS.md": "Mine.\r\n"})
    assert "no export wrote it" in us("export", "--to", "claude", shop, plain=True)
    us("export", "--to", "agents-md", shop)
    write(
        shop,
        {"AGENTS.md": (shop / "AGENTS.md").read_bytes() + b"After.\r\n", ".claude/rules/style.md": "Edit."},
    )
    write(us.folder, {"prompts/style.md": "Be brief."})
    (us.folder / "agents/critic.yaml").unlink()
    assert "was edited" in us("export", "--to", "claude", shop)["warnings"][0]
    us("export", "--to", "agents-md", shop)
    guide = (shop / "AGENTS.md").read_bytes()
    assert guide.startswith(b"Mine.\r\n")
    assert guide.endswith(b"After.\r\n")
    assert b"Be brief." in guide
    assert b"Be typed." not in guide
    assert (shop / ".claude/agents/critic.md").read_text() == "Mine."


def test_a_record_that_points_outside_its_folder_is_refused(us, tmp_path):
    write(
        tmp_path / "shop",
        {"keep": "", ".claude/harness-export.json": '{"format": 1, "files": {"../keep": ""}}'},
    )
    assert "not a list of exported files" in us.refusal("export", "--to", "claude", tmp_path / "shop")
    assert (tmp_path / "shop/keep").exists()


def test_an_exported_guide_is_in_the_prompt_once_even_after_an_import(team, tmp_path):
    us, shop = team("us", {"prompts/style.md": "Be typed."}), tmp_path / "shop"
    write(shop, {"AGENTS.md": "Run make first.\n"})
    us("export", "--to", "agents-md", shop)
    prompt = us("compile", "-C", shop)["system_prompt"]
    assert prompt.count("Be typed.") == 1
    assert prompt.count("Run make first.") == 1
    us("import", shop / "AGENTS.md")
    assert us.compiled.find("prompt", "agents").body == "Run make first.\n"
