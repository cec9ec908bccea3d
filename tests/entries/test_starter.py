import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.base.errors import UsageError
from harness.base.text import estimate_tokens
from harness.entries.check import check_tree
from harness.entries.discovery import find_harness, set_default
from harness.entries.project import Project
from harness.entries.prompt import render_prompt
from harness.entries.starter import init, place_for
from harness.entries.trees import snapshot
from tests.support.shell import commit, git, write

SKILLS = sorted((Path(__file__).parents[2] / "harness/starter/skills").iterdir())


@pytest.mark.parametrize("folder", SKILLS, ids=lambda folder: folder.name)
def test_a_starter_skill_passes_its_own_tests(folder, tmp_path):
    environ = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "-p", "no:cacheprovider", "tests"]
    command += [f"--basetemp={tmp_path}/own"]  # Otherwise it stops to delete the folders of earlier runs.
    done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_starter_is_clean_committed_and_short(tmp_path, isolated):
    (isolated / ".gitconfig").write_text("[commit]\ngpgsign = true\n[core]\nautocrlf = true\n")
    repository = init(tmp_path / "h")
    compiled, problems = check_tree(repository, snapshot(repository))
    assert problems == [] and len(compiled.entries) == 8
    prompt = render_prompt(repository, compiled, Project.at(tmp_path), workspace=tmp_path)
    assert estimate_tokens(prompt.stable) < 1000 and prompt.changing == ""
    write(repository.runs, {"r-1/trajectory.jsonl": "", "evidence/e-1.jsonl": "{}\r\n"})
    assert git(repository.top, "status", "--porcelain", "-uall") == "?? runs/evidence/e-1.jsonl"
    assert git(repository.top, "check-attr", "text", "runs/evidence/e-1.jsonl").endswith("unset")


def test_in_a_project_it_commits_only_the_starter_and_overwrites_nothing(tmp_path):
    commit(tmp_path, {"src/app.py": "1"})
    write(tmp_path, {"src/app.py": "2", ".harness/agents/tester.md": "Mine"})
    git(tmp_path, "add", "src")
    repository = init(place_for(tmp_path / "src"))
    assert repository.prefix == ".harness/"
    assert git(tmp_path, "status", "--porcelain") == "M  src/app.py\n?? .harness/agents/tester.md"
    assert (repository.folder / "agents/tester.md").read_text() == "Mine"
    head = repository.head()
    assert init(repository.folder).head() == head


def test_a_harness_is_found_in_the_stated_order(tmp_path):
    for name in ("named", "variable", "project/.harness", "default"):
        commit(tmp_path / name, {"harness.yaml": ""})
    inside, environ = tmp_path / "project/src", {"HARNESS_DIR": str(tmp_path / "variable")}
    set_default(tmp_path / "default")
    assert find_harness(tmp_path / "named", inside, environ).folder.name == "named"
    assert find_harness(None, inside, environ).folder.name == "variable"
    assert find_harness(None, inside, {}).folder.name == ".harness"
    assert find_harness(None, tmp_path, {}).folder.name == "default"
    set_default(None)
    assert find_harness(None, tmp_path, {}).personal
    with pytest.raises(UsageError, match="harness init"):
        find_harness(tmp_path, tmp_path, {})


def test_the_personal_harness_is_made_once_and_adopts_memories(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        [repository] = set(pool.map(lambda _: find_harness(None, tmp_path), range(4)))
    assert git(repository.top, "rev-list", "--count", "HEAD") == "1"
    adopt = check_tree(repository, snapshot(repository))[0].config.adopt
    assert (adopt["memory"], adopt.get("skill", "review")) == ("auto", "review")


@pytest.mark.parametrize("check", [("check",), ("format", "--check")], ids=" ".join)
def test_a_projects_own_checks_stay_green(tmp_path, check):
    strict = '[tool.ruff]\nline-length = 60\nlint.select = ["ALL"]\nformat.quote-style = "single"\n'
    commit(tmp_path, {"pyproject.toml": strict})
    repository = init(place_for(tmp_path))
    write(repository.folder, {"skills/learnt/skill.py": 'import os;x="1"'})
    for paths in (["."], list(repository.folder.rglob("*.py"))):
        command = [sys.executable, "-m", "ruff", *check, "--no-cache", *paths]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
