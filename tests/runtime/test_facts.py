"""What the prompt tells a model before its first turn."""

import sys
from pathlib import Path

import pytest

from harness.base.text import estimate_tokens
from harness.entries.project import Project
from harness.entries.starter import init
from harness.runtime.facts import of_tools
from tests.support.scripted import code
from tests.support.shell import git, harness, write

VENV = {".venv/bin/python": "", ".venv/bin/pip": "", ".venv/pyvenv.cfg": "version = 3.12.1\n"}


def test_a_new_harness_tells_of_the_project_in_under_a_thousand_tokens(bench, model):
    init(bench.workspace / ".harness")
    git(bench.workspace, "switch", "-c", "mend-totals")
    write(bench.workspace, {"README.md": "Changed.", "pyproject.toml": "[tool.pytest.ini_options]", **VENV})
    model.script("Done.")
    harness("run", "Go.", "-C", bench.workspace, "--model", "openai/scripted", "--base-url", model.url)
    prompt = model.requests[0].system
    assert "branch mend-totals, uncommitted: README.md, .venv/, pyproject.toml." in prompt
    assert "(.venv/bin/python, 3.12)" in prompt
    assert "Tests: `python -m pytest`." in prompt
    assert estimate_tokens(prompt) < 1000


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"package.json": '{"scripts": {"test": "jest"}}', "yarn.lock": ""}, "Tests: `yarn test`."),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\""}}'}, ""),
        (
            {"pyproject.toml": "[tool.pytest]", "uv.lock": ""},
            "The project uses uv and has no .venv. The shell uses one as soon as you make it. "
            "Tests: `uv run pytest`.",
        ),
        ({"Makefile": "test:\n", "go.mod": ""}, "Tests: `make test`."),
    ],
)
def test_the_test_command_comes_from_the_projects_files(tmp_path, files, told):
    write(tmp_path, files)
    assert of_tools(Project.at(tmp_path), tmp_path, {"PATH": str(Path(sys.executable).parent)}) == told


def test_a_package_manager_that_is_missing_is_not_offered(tmp_path):
    write(tmp_path, {"pyproject.toml": "[tool.pytest]", "uv.lock": ""})
    assert of_tools(Project.at(tmp_path), tmp_path, {"PATH": str(tmp_path)}) == (
        "The project uses uv (not installed) and has no .venv. The shell uses one as soon as you make it. "
        "Tests: `python -m pytest`."
    )


def test_an_ordinary_source_file_is_read_whole_and_only_the_root_saves_lessons(bench, model):
    write(bench.workspace, {"shop.py": "    total = sum(item.price for item in items)\n" * 400})
    model.script(code("read('shop.py')", "await (await rlm('Look.')).result()"), "Seen.", "Done.")
    shown = bench.outputs(bench.run().run)[0]
    root, child, _ = model.requests
    assert len(shown.splitlines()) == 400
    assert "save it with" in root.system
    assert "save it with" not in child.system
