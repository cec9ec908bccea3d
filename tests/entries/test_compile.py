import os
import subprocess
import sys

import pytest

from harness.base.errors import UsageError
from harness.entries import compile as compiling
from harness.entries import compile as sources
from harness.entries.exports import export_skills
from harness.entries.repository import cache_folder
from tests.support.shell import write

SKILL = {
    "skills/s/SKILL.md": "Does things",
    "skills/s/skill.py": "raise SystemExit\ndef f(a: int, b=2): ...\nasync def g(): ...\ndef _h(): ...\n",
}


def test_functions_are_read_without_running_the_code(build):
    assert build(SKILL).find("skill", "s").functions == ("f(a, b=2)", "async g()")


def test_broken_entries_are_problems_and_the_rest_load(repository, build):
    build({"memories/good.md": "Good"})
    (repository.folder / "memories/link.md").symlink_to("good.md")
    broken = {"memories/open.md": "---\n", "memories/big.md": "x" * 1_100_000, "memories/-a.md": "a"}
    compiled = build(SKILL | broken | {"skills/s/skill.py": "\ndef (", "memories/README.md": "About"})
    assert [entry.name for entry in compiled.entries] == ["good"]
    assert {p.path for p in compiled.problems} == {*broken, "memories/link.md", "skills/s/skill.py"}
    assert compiled.problems[-1].line == 2


def test_clashes_are_reported(build):
    names = ("agents/a-b.md", "agents/a_b.md", "memories/x/Tea.md", "memories/y/tea.md")
    compiled = build(dict.fromkeys(names, "Text"))
    assert [problem.path for problem in compiled.problems] == ["agents/a_b.md", "memories/y/tea.md"]


def test_a_broken_configuration_stops_everything(build):
    with pytest.raises(UsageError, match=r"harness\.yaml, line 2: `evidence` is all"):
        build({"harness.yaml": "format: 1\nevidence: all\n"})


def test_one_changed_entry_is_the_only_one_read_again(build, monkeypatch):
    build({f"memories/m{n}.md": f"Fact {n}" for n in range(20)})
    read, original = [], sources.read_entry
    monkeypatch.setattr(sources, "read_entry", lambda *args: read.append(args[1]) or original(*args))
    assert len(build({"memories/m3.md": "Changed"}).entries) == 20
    assert read == ["memories/m3.md"]


def test_the_cache_changes_no_result(repository, build):
    build({"memories/a.md": "---\nname: b\n---\nWarned of", **SKILL})
    carried = build({"agents/a.md": "---\nlimits: {turns: 2}\n---\n"})
    compiling._cached.cache_clear()
    assert build() == carried
    for path in cache_folder(repository, "compiled").iterdir():
        path.write_text("{damaged")
    compiling._cached.cache_clear()
    assert build() == carried


def test_a_warm_start_imports_no_parser(repository, build):
    tree = build({"agents/a.md": "---\noutput: {type: string}\n---\n"}).tree
    code = f"""
import sys
from harness.entries.compile import Repository, compile_tree
assert compile_tree(Repository.open({str(repository.folder)!r}), {tree!r}).entries
assert not {{"ruamel.yaml", "jsonschema"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_export_is_named_for_its_content(repository, build):
    first = export_skills(repository, build(SKILL))["s"]
    assert export_skills(repository, build({"memories/a.md": "a"}))["s"] == first
    second = export_skills(repository, build({"skills/s/skill.py": "x = 1"}))["s"]
    assert (first / "skill.py").read_text() == SKILL["skills/s/skill.py"]
    assert (second / "skill.py").read_text() == "x = 1"


def test_the_locale_changes_no_result(repository):
    write(repository.folder, {"skills/배포/SKILL.md": "Deploys"})
    code = """
from harness.entries import compile, exports, repository, trees
here = repository.Repository.open(".")
assert exports.export_skills(here, compile.compile_tree(here, trees.snapshot(here)))
"""
    environ = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=repository.folder, env=environ, check=True)
