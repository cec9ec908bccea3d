from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.base.text import estimate_tokens
from harness.entries.project import Project
from harness.entries.prompt import recall, render_prompt
from harness.entries.repository import cache_folder
from harness.entries.search import search
from tests.support.shell import commit, git, write


@pytest.fixture
def shop(tmp_path):
    commit(tmp_path / "shop", {"src/app.ts": "", "AGENTS.md": "GUIDE"})
    git(tmp_path / "shop", "remote", "add", "origin", "https://me:secret@GitHub.com:443/acme/shop.git")
    return Project.at(tmp_path / "shop/src")


@pytest.fixture
def render(repository, shop):
    return lambda compiled, **rest: render_prompt(repository, compiled, shop, workspace=shop.root, **rest)


def headed(header, body="Text"):
    return f"---\n{header}\n---\n{body}\n"


def test_a_project_is_named_by_its_remote_in_any_form(shop):
    assert shop.name == "github.com/acme/shop"
    for form in ("git@github.com:acme/shop.git", "ssh://git@github.com/Acme/shop/", "acme/shop", "shop"):
        assert shop.matches([form])
    assert not shop.matches(["other/shop", "hop", "gitlab.com/acme/shop"])


def test_the_prompt_goes_from_stable_to_changing(build, render):
    files = {"agents/a.md": headed("description: INDEX", "ROLE"), "prompts/n.md": "NOTE"}
    files |= {"memories/p.md": headed("pinned: true", "PINNED"), "memories/m.md": "RECALLED"}
    compiled = build(files | {"harness.yaml": "rules: RULE"})
    prompt = render(compiled, agent=compiled.find("agent", "a"), facts="FACTS")
    order = ["IPython", "ROLE", "RULE", "NOTE", "INDEX", "PINNED", "GUIDE", "RECALLED", "FACTS"]
    assert sorted(order, key=prompt.text.index) == order
    assert "RECALLED" in prompt.changing and "GUIDE" in prompt.stable


def test_a_pinned_memory_past_the_budget_is_still_recalled(build, render):
    files = {f"memories/a{n:02}.md": headed("pinned: true", "Mind the gap. " * 20) for n in range(40)}
    files["memories/z.md"] = headed("pinned: true", "Invoices use semicolons. " * 20)
    compiled = build(files | {"harness.yaml": "prompt: {budget: 300}"})
    assert "memory/z" not in render(compiled, task="Sing").shown
    assert "memory/z" in render(compiled, task="Export the invoice").shown


def test_only_entries_that_apply_are_shown(build, render):
    headers = {
        "prompts/web": "globs: src/**/*.{ts,tsx}",
        "prompts/rust": "globs: *.rs",
        "prompts/theirs": "agents: other",
        "prompts/slash": "command: true",
        "memories/here": "repos: acme/shop\nexpires: 2999-01-01",
        "memories/there": "repos: acme/bank",
        "memories/old": "expires: 2001-01-01",
    }
    compiled = build({f"{path}.md": headed(header) for path, header in headers.items()})
    assert render(compiled).shown == ("prompt/web", "memory/here")


def test_of_many_memories_the_relevant_are_shown_whole_within_budget(repository, shop, build, render):
    lesson = "Invoices are exported with semicolons. " + "Mind the header. " * 40 + "END"
    files = {f"memories/a{n}.md": f"Fact {n} about exports. " * 10 for n in range(500)}
    compiled = build(files | {"memories/z.md": lesson})
    prompt = render(compiled, task="Export the invoice")
    assert prompt.shown[0] == "memory/z" and lesson in prompt.changing
    assert estimate_tokens(prompt.changing) <= compiled.config.prompt.recall
    assert prompt.stable == render(compiled, task="Something else").stable
    assert [entry.name for entry in recall(repository, compiled, shop, "invoices", ())] == ["z"]
    assert recall(repository, compiled, shop, "invoices", prompt.shown) == []


def test_an_index_over_budget_keeps_the_relevant_and_points_to_search(build, render):
    files = {f"skills/s{n}/SKILL.md": f"Handles chore number {n}" for n in range(40)}
    compiled = build(files | {"skills/z/SKILL.md": "Draws charts", "harness.yaml": "prompt: {budget: 120}"})
    prompt = render(compiled, task="draw a chart")
    assert prompt.shown[0] == "skill/z" and len(prompt.shown) < 10 and "harness.search" in prompt.changing


def test_a_small_model_sees_only_a_skill_that_the_task_names(build, render):
    compiled = build({"agents/a.md": "Helps", "skills/run-tests/SKILL.md": "Run the tests"})
    assert render(compiled, small=True, task="Count the runs in this log").shown == ()
    assert render(compiled, small=True, task="Run the test suite").shown == ("skill/run-tests",)


def test_a_guide_is_capped_and_never_read_from_outside_the_project(build, render, shop, tmp_path):
    write(shop.root, {"AGENTS.md": "word " * 100_000})
    assert len(render(build()).stable) < 110_000
    write(tmp_path, {"private": "PRIVATE"})
    (shop.root / "AGENTS.md").unlink()
    (shop.root / "CLAUDE.md").symlink_to(tmp_path / "private")
    assert "PRIVATE" not in render(build()).stable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_what_was_exported_into_a_guide_is_left_out(build, render, shop, encoding):
    text = "OURS\r\n<!-- harness export: begin -->\r\nCOPY\r\n<!-- harness export: end -->\r\n"
    (shop.root / "AGENTS.md").write_bytes(text.encode(encoding))
    assert render(build()).stable.endswith("# AGENTS.md\nOURS")


def test_search_stems_reads_korean_and_chinese_and_takes_any_text(repository, build):
    texts = {"en": "Deploying needs approvals", "ko": "회의는 금요일마다 연다", "zh": "数据库每天晚上备份"}
    compiled = build({f"memories/{name}.md": text for name, text in texts.items()})
    queries = {"approval to deploy": ["en"], "금요일 회의": ["ko"], "如何备份": ["zh"], "": [], '"*': []}
    for query, names in (queries | {'NEAR(deploy" OR -x:^ \0\ud800': ["en"]}).items():
        assert [hit.entry.name for hit in search(repository, compiled, query, 5)] == names


def test_search_follows_changes_and_outlives_a_damaged_index(repository, build):
    old = build({"memories/a.md": "apples"})
    assert search(repository, old, "apples", 5)
    new = build({"memories/a.md": "pears"})
    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            found = pool.map(lambda compiled: len(search(repository, compiled, "pears", 5)), [old, new] * 4)
        assert list(found) == [0, 1] * 4
        for path in cache_folder(repository, "search").iterdir():
            path.write_text("damaged")


def test_a_relevant_memory_that_can_never_fit_is_pointed_to(build, render):
    compiled = build({"memories/invoices.md": headed("description: On invoices", "Mind the header. " * 600)})
    assert "harness.read('memory', 'invoices')" in render(compiled, task="Export the invoices").text


def test_a_guide_that_finds_no_room_is_still_named(repository, shop, build):
    write(shop.root, {"src/AGENTS.md": "Long. " * 20_000})
    prompt = render_prompt(repository, build({}), shop, workspace=shop.root / "src")
    assert "Read AGENTS.md for the rest" in prompt.text
