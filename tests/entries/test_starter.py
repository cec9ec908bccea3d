import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Harness
from tests.support.checkout import compiled_at
from tests.support.folder import Folder
from tests.support.shell import call, commit, git, write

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
    call("init", top := tmp_path / "h")
    assert Folder(top).json("check") == {"passed": True, "entries": 8, "problems": []}
    assert Folder(top).json("compile").tokens < 1000
    write(top / "runs", {"r-1/trajectory.jsonl": "", "evidence/e-1.jsonl": "{}\r\n"})
    assert git(top, "status", "--porcelain", "-uall") == "?? runs/evidence/e-1.jsonl"
    assert git(top, "check-attr", "text", "runs/evidence/e-1.jsonl").endswith("unset")


def test_in_a_project_it_commits_only_the_starter_and_overwrites_nothing(tmp_path):
    commit(tmp_path, {"src/app.py": "1"})
    write(tmp_path, {"src/app.py": "2", ".harness/agents/tester.md": "Mine"})
    git(tmp_path, "add", "src")
    made = call("init", "-C", tmp_path / "src", "--json").json
    assert made.harness == str(tmp_path / ".harness")
    assert git(tmp_path, "status", "--porcelain") == "M  src/app.py\n?? .harness/agents/tester.md"
    assert (tmp_path / ".harness/agents/tester.md").read_text() == "Mine"
    assert call("init", made.harness, "--json").json.commit == made.commit


def test_a_harness_is_found_in_the_stated_order(tmp_path, monkeypatch):
    for name in ("named", "variable", "project/.harness", "default"):
        commit(tmp_path / name, {"harness.yaml": ""})
    (inside := tmp_path / "project/src").mkdir()
    call("use", tmp_path / "default")
    assert Harness.open().path.name == "default"
    call("use", "--personal")
    assert Harness.open().path.name == "personal"
    monkeypatch.chdir(inside)
    assert Harness.open().path.name == ".harness"
    monkeypatch.setenv("HARNESS_DIR", str(tmp_path / "variable"))
    assert Harness.open().path.name == "variable"
    assert Harness.open(tmp_path / "named").path.name == "named"
    assert "harness init" in Folder(tmp_path).refusal("compile")


def test_the_personal_harness_is_made_once_and_adopts_memories():
    with ThreadPoolExecutor(4) as pool:
        [folder] = set(pool.map(lambda _: Harness.open().path, range(4)))
    assert git(folder, "rev-list", "--count", "HEAD") == "1"
    adopt = compiled_at(folder).config.adopt
    assert adopt["memory"] == "auto"
    assert adopt.get("skill", "review") == "review"


@pytest.mark.parametrize("check", [("check",), ("format", "--check")], ids=" ".join)
def test_a_projects_own_checks_stay_green(tmp_path, check):
    strict = '[tool.ruff]\nline-length = 60\nlint.select = ["ALL"]\nformat.quote-style = "single"\n'
    commit(tmp_path, {"pyproject.toml": strict})
    call("init", "-C", tmp_path)
    write((tmp_path / ".harness"), {"skills/learnt/skill.py": 'import os;x="1"'})
    for paths in (["."], list((tmp_path / ".harness").rglob("*.py"))):
        command = [sys.executable, "-m", "ruff", *check, "--no-cache", *paths]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
