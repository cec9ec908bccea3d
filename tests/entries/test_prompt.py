from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.base import home
from tests.support.scripted import code
from tests.support.shell import git, harness, prebuilt, write


@pytest.fixture
def shop(tmp_path):
    prebuilt(tmp_path / "shop", {"src/app.ts": "", "AGENTS.md": "GUIDE"})
    git(tmp_path / "shop", "remote", "add", "origin", "https://me:secret@GitHub.com:443/acme/shop.git")
    return tmp_path / "shop"


@pytest.fixture
def render(build, shop):
    return lambda files=None, *words, task="": build(files, *words, "-C", shop, "--task", task)


def headed(header, body="Text"):
    return f"---\n{header}\n---\n{body}\n"


def test_a_project_is_named_by_its_remote_in_any_form(render):
    ours = ["git@github.com:acme/shop.git", "ssh://git@github.com/Acme/shop/", "acme/shop", "shop"]
    forms = [*ours, "other/shop", "hop", "gitlab.com/acme/shop"]
    files = {f"prompts/{number}.md": headed(f"repos: {form}") for number, form in enumerate(forms)}
    assert render(files).shown == [f"prompt/{number}" for number in range(len(ours))]


def test_the_prompt_goes_from_stable_to_changing(bench, model, shop):
    files = {"agents/a.md": headed("description: INDEX", "ROLE"), "prompts/n.md": "NOTE"}
    bench.configure(
        "rules: RULE",
        files | {"memories/p.md": headed("pinned: true", "PINNED"), "memories/m.md": "RECALLED"},
    )
    model.script("Done.")
    bench.run(agent="a", workspace=str(shop))
    order = ["IPython", "ROLE", "RULE", "NOTE", "INDEX", "PINNED", "GUIDE", "RECALLED", "branch main"]
    assert sorted(order, key=model.requests[0].system.index) == order


def test_a_pinned_memory_past_the_budget_is_still_recalled(render):
    files = {f"memories/a{n:02}.md": headed("pinned: true", "Mind the gap. " * 20) for n in range(40)}
    files["memories/z.md"] = headed("pinned: true", "Invoices use semicolons. " * 20)
    assert "memory/z" not in render(files | {"harness.yaml": "prompt: {budget: 300}"}, task="Sing").shown
    assert "memory/z" in render(task="Export the invoice").shown


LESSON = "Invoices are exported with semicolons. " + "Mind the header. " * 40 + "END"


MANY = {f"memories/a{n}.md": f"Fact {n} about exports. " * 10 for n in range(500)} | {"memories/z.md": LESSON}


def test_only_entries_that_apply_are_shown(render):
    headers = {
        "prompts/web": "globs: src/**/*.{ts,tsx}",
        "prompts/rust": "globs: *.rs",
        "prompts/theirs": "agents: other",
        "prompts/slash": "command: true",
        "memories/here": "repos: acme/shop\nexpires: 2999-01-01",
        "memories/there": "repos: acme/bank",
        "memories/old": "expires: 2001-01-01",
    }
    files = {f"{path}.md": headed(header) for path, header in headers.items()}
    assert render(files).shown == ["prompt/web", "memory/here"]


def test_of_many_memories_the_relevant_are_shown_whole_within_budget(render):
    bare = render({"harness.yaml": "prompt: {recall: 1000}"})
    prompt = render(MANY, task="Export the invoice")
    assert prompt.shown[0] == "memory/z"
    assert LESSON in prompt.system_prompt
    assert prompt.system_prompt.startswith(bare.system_prompt)
    assert prompt.tokens - bare.tokens <= 1000


def test_a_later_message_recalls_a_memory_once(bench, model):
    bench.configure(files=MANY)
    model.otherwise = "Done."
    run = bench.run("Sing.").run
    for _ in range(2):
        bench.resume(run, "Now the invoices.")
    assert [asked.text.count(LESSON) for asked in model.requests] == [0, 1, 1]


def test_an_index_over_budget_keeps_the_relevant_and_points_to_search(render):
    files = {f"skills/s{n}/SKILL.md": f"Handles chore number {n}" for n in range(40)}
    files |= {"skills/z/SKILL.md": "Draws charts", "harness.yaml": "prompt: {budget: 120}"}
    prompt = render(files, task="draw a chart")
    assert prompt.shown[0] == "skill/z"
    assert len(prompt.shown) < 10
    assert "harness.search" in prompt.system_prompt.partition("Draws charts")[2]


@pytest.mark.parametrize(
    ("task", "shown"), [("Count the runs in this log", False), ("Run the test suite", True)]
)
def test_a_small_model_sees_only_a_skill_that_the_task_names(bench, model, task, shown):
    bench.configure(files={"agents/a.md": "HELPS", "skills/run-tests/SKILL.md": "Run the tests"}, small=True)
    model.script(code("finish(1)"))
    bench.run(task)
    assert "HELPS" not in model.requests[0].system
    assert ("Run the tests" in model.requests[0].system) == shown


def test_a_guide_is_capped_and_never_read_from_outside_the_project(render, shop, tmp_path):
    write(shop, {"AGENTS.md": "word " * 100_000})
    assert len(render().system_prompt) < 110_000
    write(tmp_path, {"private": "PRIVATE"})
    (shop / "AGENTS.md").unlink()
    (shop / "CLAUDE.md").symlink_to(tmp_path / "private")
    assert "PRIVATE" not in render().system_prompt


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_what_was_exported_into_a_guide_is_left_out(render, shop, encoding):
    text = "OURS\r\n<!-- harness export: begin -->\r\nCOPY\r\n<!-- harness export: end -->\r\n"
    (shop / "AGENTS.md").write_bytes(text.encode(encoding))
    assert render().system_prompt.endswith("# AGENTS.md\nOURS")


def test_search_stems_reads_korean_and_chinese_and_takes_any_text(empty):
    texts = {"en": "Deploying needs approvals", "ko": "회의는 금요일마다 연다", "zh": "数据库每天晚上备份"}
    write(empty.folder, {f"memories/{name}.md": text for name, text in texts.items()})
    queries = {"approval to deploy": ["en"], "금요일 회의": ["ko"], "如何备份": ["zh"], "": [], '"*': []}
    for query, names in (queries | {'NEAR(deploy" OR -x:^ \0\ud800': ["en"]}).items():
        assert [hit.name for hit in empty.json("search", query)] == names


def test_search_follows_changes_and_outlives_a_damaged_index(empty):
    def found(query):
        return len(harness("search", query, *empty.place, "--json").json)

    write(empty.folder, {"memories/a.md": "apples"})
    assert found("apples") == 1
    write(empty.folder, {"memories/a.md": "pears"})
    for _ in range(2):
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(found, ["apples", "pears"] * 2)) == [0, 1] * 2
        index = list(home.home().glob("cache/search/*/*"))
        assert index
        for path in index:
            path.write_text("damaged")


def test_a_relevant_memory_that_can_never_fit_is_pointed_to(render):
    files = {"memories/invoices.md": headed("description: On invoices", "Mind the header. " * 600)}
    assert "harness.read('memory', 'invoices')" in render(files, task="Export the invoices").system_prompt


def test_a_guide_that_finds_no_room_is_still_named(shop, build):
    write(shop, {"src/AGENTS.md": "Long. " * 20_000})
    assert "Read AGENTS.md for the rest" in build({}, "-C", shop / "src").system_prompt
