"""What the prompt tells a model before its first turn."""

import os
import re
import shutil

import pytest

from tests.support.scripted import code
from tests.support.shell import call, git, harness, write

VENV = {".venv/bin/python": "", ".venv/bin/pip": "", ".venv/pyvenv.cfg": "version = 3.12.1\n"}


def told_of_tools(bench, files, *programs):
    """With these programs on the PATH, beside those that every run needs."""
    write(bench.workspace, files)
    (folder := bench.workspace.with_name("bin")).mkdir()
    for name in ("sh", "git", "bwrap", *programs):
        (folder / name).symlink_to(shutil.which(name) or shutil.which("true"))
    bench.model.script("Done.")
    bench.run(environ={**os.environ, "PATH": str(folder)})
    return bench.model.requests[0].system


def test_a_new_harness_tells_of_the_project_in_under_a_thousand_tokens(bench, model):
    call("init", "-C", bench.workspace)
    git(bench.workspace, "switch", "-c", "mend-totals")
    write(bench.workspace, {"README.md": "Changed.", "pyproject.toml": "[tool.pytest.ini_options]", **VENV})
    model.script("Done.")
    harness("run", "Go.", "-C", bench.workspace, "--model", "openai/scripted", "--base-url", model.url)
    prompt = model.requests[0].system
    assert "branch mend-totals, uncommitted: README.md, .venv/, pyproject.toml." in prompt
    assert "(.venv/bin/python, 3.12)" in prompt
    assert "Tests: `python -m pytest`." in prompt
    assert len(prompt) < 4 * 1000


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"package.json": '{"scripts": {"test": "jest"}}', "yarn.lock": ""}, ["yarn test"]),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\""}}'}, []),
        ({"pyproject.toml": "[tool.pytest]", "uv.lock": ""}, ["uv run pytest"]),
        ({"Makefile": "test:\n", "go.mod": ""}, ["make test"]),
    ],
)
def test_the_test_command_comes_from_the_projects_files(bench, files, command):
    assert re.findall("Tests: `(.*?)`", told_of_tools(bench, files, "uv")) == command


def test_a_package_manager_that_is_missing_is_not_offered(bench):
    assert (
        "The project uses uv (not installed) and has no .venv. The shell uses one as soon as you make it. "
        "Tests: `python -m pytest`."
    ) in told_of_tools(bench, {"pyproject.toml": "[tool.pytest]", "uv.lock": ""})


def test_an_ordinary_source_file_is_read_whole_and_only_the_root_saves_lessons(bench, model):
    write(bench.workspace, {"shop.py": "    total = sum(item.price for item in items)\n" * 400})
    model.script(code("read('shop.py')", "await (await rlm('Look.')).result()"), "Seen.", "Done.")
    shown = bench.outputs(bench.run().run)[0]
    root, child, _ = model.requests
    assert len(shown.splitlines()) == 400
    assert "save it with" in root.system
    assert "save it with" not in child.system
