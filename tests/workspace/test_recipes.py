import json

import pytest

from harness.workspace.recipes import recipe_for
from tests.support.shell import write

BUILT = "[build-system]\nrequires = []\n[project]\nname = 'shop'\n"
NODE = {"package.json": json.dumps({"devDependencies": {"jest": "29"}})}
BERRY = {"package.json": json.dumps({"dependencies": {"a": "1"}, "packageManager": "yarn@4.1.0+sha1.ab"})}


def steps(folder, files, **choices):
    write(folder, files)
    recipe = recipe_for(folder, **choices)
    return recipe and "\n".join(recipe.commands)


@pytest.mark.parametrize(
    ("files", "step"),
    [
        (
            {"uv.lock": "", "pyproject.toml": "[dependency-groups]\ndocs = []\ntests = []\ndev = []"},
            "uv sync --frozen --quiet --group=tests",
        ),
        ({"pyproject.toml": "[tool.poetry.group.test]\n"}, "poetry install --no-interaction --with=test"),
        ({"pyproject.toml": BUILT + "optional-dependencies.dev = []"}, "--quiet -e '.[dev]'"),
        ({"pyproject.toml": b"\xef\xbb\xbf[project]\r\ndependencies = ['six>1']\r\n"}, "--quiet 'six>1'"),
        (
            {"pyproject.toml": "[dependency-groups]\ntest = [{include-group = 'a'}]\na = ['six']"},
            "--quiet six",
        ),
        ({"requirements/tests.txt": "", "requirements/dev.txt": ""}, "-r requirements/tests.txt"),
        ({"setup.py": "", "tests/unit/test_a.py": ""}, "install --quiet pytest; }"),
        (NODE | {"package-lock.json": ""}, "npm ci --no-audit --no-fund"),
        (NODE, "npm install --no-package-lock --no-audit --no-fund"),
        (NODE | {"pnpm-lock.yaml": ""}, "--package-import-method=copy"),
        (NODE | {"yarn.lock": ""}, "--package=yarn@1 -- yarn install --frozen-lockfile"),
        (BERRY | {"yarn.lock": ""}, "--package=@yarnpkg/cli-dist@4.1.0 -- yarn install"),
    ],
)
def test_the_set_up_is_worked_out_from_the_projects_files(tmp_path, files, step):
    assert steps(tmp_path, files).endswith(step)


@pytest.mark.parametrize(
    "files",
    [{"test_a.py": ""}, {"pyproject.toml": "[tool.ruff]"}, {"pyproject.toml": "[["}, {"package.json": "[]"}],
)
def test_files_that_ask_for_no_package_get_no_set_up(tmp_path, files):
    assert steps(tmp_path, files) is None


def test_a_check_that_names_a_virtual_environment_gets_one(tmp_path):
    assert steps(tmp_path, {"a.py": ""}, commands=[".venv/bin/python a.py"]) == "python3 -m venv .venv"


def test_work_in_a_subfolder_is_set_up_where_the_nearest_lock_file_is(tmp_path):
    files = {"my app/package-lock.json": "", "my app/package.json": NODE["package.json"]}
    files |= {"my app/ui/package.json": NODE["package.json"]}
    assert steps(tmp_path, files, inside="my app/ui").startswith("cd 'my app' && { npm ci")
