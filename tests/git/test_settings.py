"""Git's settings are remembered between calls, and must never be out of date."""

import pytest

from tests.support.shell import commit, git, write

REMOTE = '[remote "origin"]\nurl = https://example.com/shop.git\n'


@pytest.fixture
def top(checkout):
    commit(checkout.top, {"memories/shop.md": "---\nrepos: example.com/shop\n---\nIt sells.\n"})
    return checkout.top


def is_the_shop(checkout):
    return "memory/shop" in checkout.json("compile", "-C", checkout.top).shown


@pytest.mark.parametrize(
    ("setting", "file"),
    [
        (("core.abbrev", "9"), "~/.config/git/config"),
        (("include.path", "more"), ".git/more"),
        (("extensions.worktreeConfig", "true"), ".git/config.worktree"),
    ],
)
def test_a_file_of_settings_that_appears_later_is_read(checkout, top, isolated, setting, file):
    git(top, "config", *setting)
    assert not is_the_shop(checkout)
    write(top, {file.replace("~", str(isolated)): REMOTE})
    assert is_the_shop(checkout)


def test_a_commit_has_the_name_that_is_set_now(checkout, monkeypatch):
    def committer(name):
        return checkout.git("log", "-1", "--format=%cn", checkout.memory(name, f"About {name}.").commit)

    assert committer("tabs") == "Test"
    checkout.git("config", "user.name", "Set")
    assert committer("ports") == "Set"
    monkeypatch.setenv("GIT_COMMITTER_NAME", "Exported")
    assert committer("tea") == "Exported"
