from pathlib import Path

from harness.base import home
from harness.entries import compile as sources
from tests.security.cells import play
from tests.support.scripted import code
from tests.support.shell import harness, write

SKILL = {
    "skills/s/SKILL.md": "Does things",
    "skills/s/skill.py": "raise SystemExit\ndef f(a: int, b=2): ...\nasync def g(): ...\ndef _h(): ...\n",
}


def test_functions_are_read_without_running_the_code(build):
    assert build(SKILL).system_prompt.endswith("Does things `.f(a, b=2)` `await .g()`")


def test_broken_entries_are_problems_and_the_rest_load(empty, build):
    build({"memories/good.md": "Good"})
    (empty.folder / "memories/link.md").symlink_to("good.md")
    broken = {"memories/open.md": "---\n", "memories/big.md": "x" * 1_100_000, "memories/-a.md": "a"}
    compiled = build(SKILL | broken | {"skills/s/skill.py": "\ndef (", "memories/README.md": "About"})
    assert [entry.name for entry in compiled.entries] == ["good"]
    assert {p.path for p in compiled.problems} == {*broken, "memories/link.md", "skills/s/skill.py"}
    assert compiled.problems[-1].line == 2


def test_clashes_are_reported(build):
    names = ("agents/a-b.md", "agents/a_b.md", "memories/x/Tea.md", "memories/y/tea.md")
    compiled = build(dict.fromkeys(names, "Text"))
    assert [problem.path for problem in compiled.problems] == ["agents/a_b.md", "memories/y/tea.md"]


def test_a_broken_configuration_stops_everything(empty):
    write(empty.folder, {"harness.yaml": "format: 1\nevidence: all\n"})
    assert "harness.yaml, line 2: `evidence` is all" in empty.refusal("compile")


def test_one_changed_entry_is_the_only_one_read_again(build, monkeypatch):
    build({f"memories/m{n}.md": f"Fact {n}" for n in range(20)})
    read, original = [], sources.read_entry
    monkeypatch.setattr(sources, "read_entry", lambda *args: read.append(args[1]) or original(*args))
    assert len(build({"memories/m3.md": "Changed"}).entries) == 20
    assert read == ["memories/m3.md"]


def test_the_cache_changes_no_result(empty, build):
    build({"memories/a.md": "---\nname: b\n---\nWarned of", **SKILL})
    carried = build({"agents/a.md": "---\nlimits: {turns: 2}\n---\n"})
    assert harness("compile", *empty.place, "--json").json == carried
    cached = list(home.home().glob("cache/compiled/*/*"))
    assert cached
    for path in cached:
        path.write_text("{damaged")
    assert harness("compile", *empty.place, "--json").json == carried


def test_a_warm_start_imports_no_parser(empty, build):
    build({"agents/a.md": "---\noutput: {type: string}\n---\n"})
    imported = harness("compile", *empty.place, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert {"click", "ruamel.yaml", "jsonschema"} & set(imported) == {"click"}


def test_a_skills_folder_is_named_for_its_content(bench):
    def folder(files):
        bench.configure(files=files)
        return Path(play(bench, "print(skills.s.path)")[0].output.strip())

    first = folder({"skills/s/SKILL.md": "Does things", "skills/s/notes.txt": "old"})
    assert folder({"memories/a.md": "a"}) == first
    second = folder({"skills/s/notes.txt": "new"})
    assert (first / "notes.txt").read_text() == "old"
    assert (second / "notes.txt").read_text() == "new"


def test_the_locale_changes_no_result(bench, model):
    bench.configure(files={"skills/배포/SKILL.md": "Deploys"})
    model.script(code("finish(len(dir(skills)))"))
    narrow = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert harness("run", "Go.", "--trust", *bench.place, env=narrow).stdout == "1\n"
