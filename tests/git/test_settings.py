"""Git's settings are remembered between calls, and must never be out of date."""

import pytest

from tests.support.shell import commit, git, write

REMOTE = '[remote "origin"]\nurl = https://example.com/shop.git\n'


@pytest.fixture
def top(desk):
    commit(desk.top, {"memories/shop.md": "---\nrepos: example.com/shop\n---\nIt sells.\n"})
    return desk.top


def is_the_shop(desk):
    return "memory/shop" in desk.json("compile", "-C", desk.top).shown


@pytest.mark.parametrize(
    ("setting", "file"),
    [
        (("core.abbrev", "9"), "~/.config/git/config"),
        (("include.path", "more"), ".git/more"),
        (("extensions.worktreeConfig", "true"), ".git/config.worktree"),
    ],
)
def test_a_file_of_settings_that_appears_later_is_read(desk, top, isolated, setting, file):
    git(top, "config", *setting)
    assert not is_the_shop(desk)
    write(top, {file.replace("~", str(isolated)): REMOTE})
    assert is_the_shop(desk)


def test_a_commit_has_the_name_that_is_set_now(desk, monkeypatch):
    def committer(name):
        return desk.git("log", "-1", "--format=%cn", desk.memory(name, f"About {name}.").commit)

    assert committer("tabs") == "Test"
    desk.git("config", "user.name", "Set")
    assert committer("ports") == "Set"
    monkeypatch.setenv("GIT_COMMITTER_NAME", "Exported")
    assert committer("tea") == "Exported"
