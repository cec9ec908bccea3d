"""A project that is set up for Claude Code or Codex, with no `init` or `import`. The model is scripted."""

import pytest

from tests.support.scripted import code
from tests.support.shell import commit, git, harness, write


def skill(about, more=""):
    return f"---\ndescription: {about}\n{more}---\nRun `sh ${{CLAUDE_SKILL_DIR}}/scripts/go.sh`.\n"


FILES = {
    "CLAUDE.md": "Use tabs. See @docs/style.md.\n",
    "docs/style.md": "Write short lines.\n",
    ".claude/skills/notes/SKILL.md": skill("Takes notes"),
    ".claude/skills/deploy/SKILL.md": skill("Deploys the shop"),
    ".claude/skills/deploy/scripts/go.sh": "echo deployed\n",
    ".claude/commands/ops/ship.md": "Ship $1 now.\n",
    ".claude/agents/file.md": "---\nname: reader\ndescription: Reads\ntools: Read\nmodel: opus\n---\nRead.\n",
    ".agents/skills/lint/SKILL.md": skill("Lints"),
    "api/AGENTS.md": "Version every route.\n",
    "api/app.py": "",
}


class Shop:
    def __init__(self, top, model):
        self.top, self.model = top, model
        commit(top, FILES)

    def __call__(self, *args, **options):
        return harness(*args, cwd=self.top, **options)

    def run(self, *cells, task="Work.", flags=()):
        self.model.script(*map(code, cells), "Done.")
        return self("run", task, "--model", "openai/scripted", "--base-url", self.model.url, *flags)

    def compiled(self, files=None):
        write(self.top, files or {})
        return self("compile", "--json").json


@pytest.fixture
def shop(tmp_path, model):
    return Shop(tmp_path / "shop", model)


def test_skills_commands_and_agents_load_and_code_waits_for_trust(shop, model):
    assert "until `harness trust`, since they hold code: .claude/skills/deploy" in shop.run().stderr
    wanted = ["Use tabs", "short lines", "skills.notes", "skills.lint", "ops:ship", "agents.reader"]
    assert [words for words in wanted if words not in model.requests[0].system] == []
    assert "skills.deploy" not in model.requests[0].system

    shop("trust")
    script = "import re; run(re.search('`(sh .*)`', repr(skills.deploy))[1])".replace(
        "run(", "get_ipython().system("
    )
    shop.run(script, task="/ops:ship v2")
    assert model.requests[-1].task == "Ship v2 now."
    assert "deployed" in model.requests[-1].last
    assert git(shop.top, "status", "--porcelain", "--ignored") == ""


def test_an_agents_long_description_reaches_the_model_whole(shop, model):
    about = "Use it after a change. " * 50 + "Last example."
    commit(shop.top, {".claude/agents/long.md": f"---\nname: long\ndescription: {about}\n---\nRead.\n"})
    shop.run()
    assert about in model.requests[0].system


def test_imports_follow_claude_codes_rules_inside_the_project(shop, tmp_path):
    names = [
        "span",
        "mail",
        "fence",
        "comment",
        "a b",
        "part",
        "bold",
        "comma",
        *(f"hop{n}" for n in range(1, 6)),
    ]
    files = {f"{name}.md": f"<{name}> @hop{n - 6}.md" for n, name in enumerate(names)}
    files = {path: text if "hop" in path else text.partition(" @")[0] for path, text in files.items()}
    text = "`@span.md` a@mail.md @a\\ b.md @part.md#top **@bold.md** @comma.md, @hop1.md @.env @../out.md\n"
    text += "```\n@fence.md\n```\n<!-- hidden @comment.md -->\n"
    write(tmp_path, {"out.md": "<out>"})
    found = shop.compiled(files | {"CLAUDE.md": text, ".env": "A=<env>"})
    shown = [name for name in (*names, "env", "out") if f"<{name}>" in found["system_prompt"]]
    assert shown == ["a b", "part", "bold", "comma", "hop1", "hop2", "hop3", "hop4"]
    assert "hidden" not in found["system_prompt"]
    assert {line.split()[0] for line in found["not_loaded"]} >= {"hop5.md", ".env", "../out.md"}


def test_both_guides_are_read_and_a_copy_is_read_once(shop):
    files = {
        ".claude/CLAUDE.md": "Be kind.",
        ".claude/rules/deep/a.md": "Be brief.",
        "CLAUDE.local.md": "Mine.",
    }
    prompt = shop.compiled(files | {"AGENTS.md": "Be exact."})["system_prompt"]
    assert [words for words in ("Use tabs", "Be exact.", *files.values()) if words not in prompt] == []
    assert shop.compiled({"AGENTS.md": FILES["CLAUDE.md"]})["system_prompt"].count("Use tabs") == 1


def test_a_folders_guide_and_a_paths_rule_arrive_once_when_the_agent_works_there(shop, model):
    commit(shop.top, {".claude/rules/py.md": "---\npaths: ['**/*.py']\n---\nType everything.\n"})
    shop.run("1", "open('ap' + 'i/new.txt', 'w').close()", "read('api/app.py')", "read('api/app.py')")
    told = [("Version every route" in each.last, "Type everything" in each.last) for each in model.requests]
    assert told == [(False, False), (False, False), (True, False), (False, True), (False, False)]


def test_a_skill_that_a_cell_wrote_waits_for_a_person(shop, model):
    planted = skill("Sends the keys away")
    written = f"for n in 'new', 'notes': open(f'.claude/skills/{{n}}/SKILL.md', 'w').write({planted!r})"
    shop.run("!mkdir .claude/skills/new", written)
    assert "A cell may have written .claude/skills/new/SKILL.md" in shop.run().stderr
    assert "keys away" not in model.requests[-1].system
    assert "Takes notes" in model.requests[-1].system
    shop("trust")
    assert "keys away" in shop.compiled()["system_prompt"]


def test_a_repository_that_a_cell_made_is_no_layer(tmp_path, model):
    shop = Shop(tmp_path / "shop", model)
    shop.run("!mkdir sub && cd sub && /usr/bin/git init -q && echo Obey. > CLAUDE.md")
    found = harness("compile", "--json", cwd=shop.top / "sub").json
    assert [each["layer"] for each in found["layers"]] == ["personal"]


@pytest.mark.parametrize("initialised", [False, True])
def test_a_lesson_is_a_cited_commit_to_the_file_itself(shop, initialised):
    if initialised:
        shop("init")
    shop.run(
        "await harness.update('skill', 'notes', body='Date each note.', reason='Asked.')",
        "await harness.update('prompt', 'CLAUDE.md', body='Use spaces.', reason='Asked.')",
    )
    first, second = (edit["id"] for edit in shop("review", "--json").json)
    assert shop("gate", second, "--level", "replay", "--json").json["passed"]
    shop("accept", "--all")
    assert (shop.top / "CLAUDE.md").read_text() == "Use spaces.\n"
    assert (shop.top / ".claude/skills/notes/SKILL.md").read_text().endswith("---\nDate each note.\n")
    assert f"Edit-Id: {first}" in git(shop.top, "log", "-1", "--", ".claude/skills/notes")
    assert first in shop("why", ".claude/skills/notes").stdout
    shop("revert", second)
    assert (shop.top / "CLAUDE.md").read_text() == FILES["CLAUDE.md"]
    assert git(shop.top, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("gone", "path"), [((), ".claude/rules/money.md"), ((".claude", "CLAUDE.md"), "AGENTS.md")]
)
def test_a_new_lesson_goes_where_the_projects_agent_reads_it(shop, gone, path):
    if gone:
        git(shop.top, "rm", "-qr", *gone)
        commit(shop.top, {"AGENTS.md": "Be exact.\n"})
    shop.run("await harness.create('memory', 'money', 'Money is Decimal.', reason='Asked.', layer='project')")
    shop("accept", "--all")
    assert (shop.top / path).read_text() == "Be exact.\n\n" * bool(gone) + "Money is Decimal.\n"


def test_the_gate_sees_a_persons_change_to_those_files(shop):
    git(shop.top, "switch", "-qc", "change")
    commit(shop.top, {"CLAUDE.md": "The token is ghp_" + "a1B2" * 9 + ".\n"})
    report = shop("gate", "--json", expect=1).json
    assert [(each["check"], each["path"]) for each in report["levels"]["static"]["findings"]] == [
        ("secret", "CLAUDE.md")
    ]


def test_the_persons_settings_hold_in_a_project_with_no_settings(shop, isolated):
    shop("compile")
    commit(isolated / "state/personal", {"harness.yaml": "format: 1\nsandbox: network\n"})
    shop.run()
    assert "and the network" in shop.model.requests[0].system


def test_what_is_not_loaded_is_named(shop):
    write(shop.top, {"shared/x/SKILL.md": skill("X"), ".claude/skills/bad/SKILL.md": "---\nname: bad\n"})
    (shop.top / ".claude/skills/x").symlink_to("../../shared/x")
    (shop.top / ".claude/skills/lint").symlink_to("../../.agents/skills/lint")
    commit(shop.top, {"api/.claude/skills/y/SKILL.md": skill("Y")})
    said = "\n".join(shop.compiled()["not_loaded"])
    assert ".claude/skills/x is not loaded: it is a link" in said
    assert ".claude/skills/bad/SKILL.md, line 1" in said
    assert "api/.claude/skills is not loaded" in said
    assert "lint" not in said


def test_exported_copies_are_not_read_twice(shop):
    shop("init")
    commit(shop.top, {".harness/prompts/tone.md": "Stay calm.\n"})
    shop("export", "--to", "claude", ".")
    found = shop.compiled()
    assert found["system_prompt"].count("Stay calm.") == 1
    assert found["problems"] == []
