import asyncio
import itertools
import os
import subprocess
import sys

import pytest

from harness.workspace.environments import SetupFailed, provide
from harness.workspace.recipes import Recipe
from tests.support.shell import write

PROJECT = {"uv.lock": "1", "shop.py": "old"}
EDITABLE = 'mkdir .venv; echo "$PWD/src" > .venv/shop.pth; ln -s "$PWD/shop.py" .venv/link'


class Shop:
    """Hands out workspaces, and counts the builds."""

    def __init__(self, folder):
        self.folder, self.builds, self._numbers = folder, 0, itertools.count()
        (folder / "store").mkdir()

    async def workspace(self, command, files=PROJECT, detected=True, name="w", seen_as=None):
        write(top := self.folder / f"{name}{next(self._numbers)}", files)

        async def build():
            self.builds += 1
            if (await asyncio.to_thread(subprocess.run, command, shell=True, cwd=top)).returncode:
                raise SetupFailed(command)

        await provide(top, Recipe((command,), detected), build, self.folder / "store", seen_as=seen_as)
        return top

    def __call__(self, *args, **choices):
        return asyncio.run(self.workspace(*args, **choices))


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def test_packages_are_built_once_for_each_lock_file(shop):
    shop(EDITABLE)
    shop(EDITABLE, PROJECT | {"shop.py": "new"})
    assert shop.builds == 1
    shop(EDITABLE, PROJECT | {"uv.lock": "2"})
    assert shop.builds == 2


def test_workspaces_that_start_together_wait_for_one_build(shop):
    async def together():
        return await asyncio.gather(*(shop.workspace(EDITABLE) for _ in range(4)))

    assert all((top / ".venv/shop.pth").is_file() for top in asyncio.run(together()))
    assert shop.builds == 1


def test_an_editable_install_points_at_the_workspace_that_gets_it(shop):
    shop(EDITABLE)
    top = shop(EDITABLE)
    assert (top / ".venv/shop.pth").read_text() == f"{top}/src\n"
    assert (top / ".venv/link").readlink() == top / "shop.py"


def test_an_environment_can_be_pointed_at_the_path_that_cells_will_see(shop, tmp_path):
    top = shop(EDITABLE, seen_as=tmp_path / "real")
    assert (top / ".venv/shop.pth").read_text() == f"{tmp_path}/real/src\n"


def test_a_script_still_starts_in_a_folder_whose_name_has_a_space(shop):
    command = (
        f"mkdir -p .venv/bin; ln -s {os.path.realpath(sys.executable)} .venv/bin/python; "
        'printf "#!$PWD/.venv/bin/python\\nprint(7)\\n" > .venv/bin/tool; chmod +x .venv/bin/tool'
    )
    shop(command)
    assert subprocess.check_output([shop(command, name="my work") / ".venv/bin/tool"]) == b"7\n"


def test_what_one_workspace_writes_reaches_no_other(shop):
    command = "mkdir .venv; echo clean > .venv/a"
    for _ in range(2):
        (shop(command) / ".venv/a").write_text("spoilt")
    assert (shop(command) / ".venv/a").read_text() == "clean\n"


@pytest.mark.parametrize(
    ("command", "copy", "detected"),
    [
        ("mkdir dist; cp shop.py dist", "dist/shop.py", True),
        (
            "mkdir -p .venv/lib/p/s/i; cp shop.py .venv; "
            "echo '\"dir_info\"' > .venv/lib/p/s/i/direct_url.json",
            ".venv/shop.py",
            True,
        ),
        ("mkdir .venv; cp shop.py .venv", ".venv/shop.py", False),
    ],
)
def test_a_build_that_may_hold_a_later_fix_serves_only_the_same_files(shop, command, copy, detected):
    shop(command, PROJECT | {"shop.py": "fixed"}, detected)
    assert [(shop(command, PROJECT, detected) / copy).read_text() for _ in range(2)] == ["old", "old"]
    assert shop.builds == 2


def test_a_cases_own_set_up_is_reproduced_with_what_it_changed_and_removed(shop):
    command = "echo 2 > uv.lock; rm -r shop.py data; touch data"
    shop(command, PROJECT | {"data/a": ""}, detected=False)
    top = shop(command, PROJECT | {"data/a": ""}, detected=False)
    assert {path.name: path.read_text() for path in top.iterdir()} == {"uv.lock": "2\n", "data": ""}


def test_a_failed_build_is_not_kept(shop):
    for _ in range(2):
        with pytest.raises(SetupFailed):
            shop("mkdir .venv; false")
