"""Git's settings are remembered between calls, and must never be out of date."""

import pytest

from harness.git.command import Git
from harness.git.commits import write_commit
from harness.git.remotes import remote_urls
from tests.support.shell import commit, git, write

REMOTE = '[remote "origin"]\nurl = https://example.com/shop.git\n'


@pytest.fixture
def top(tmp_path):
    commit(tmp_path / "top", {"a.txt": "a\n"})
    return tmp_path / "top"


@pytest.mark.parametrize(
    ("setting", "file"),
    [
        (("core.abbrev", "9"), "~/.config/git/config"),
        (("include.path", "more"), ".git/more"),
        (("extensions.worktreeConfig", "true"), ".git/config.worktree"),
    ],
)
def test_a_file_of_settings_that_appears_later_is_read(top, isolated, setting, file):
    git(top, "config", *setting)
    assert remote_urls(Git(top)) == []
    write(top, {file.replace("~", str(isolated)): REMOTE})
    assert remote_urls(Git(top)) == ["https://example.com/shop.git"]


def test_a_commit_has_the_name_that_is_set_now(top, monkeypatch):
    def committer():
        return git(top, "log", "-1", "--format=%cn", write_commit(Git(top), None, {}, "Empty\n"))

    names = [committer()]
    git(top, "config", "user.name", "Set")
    names.append(committer())
    monkeypatch.setenv("GIT_COMMITTER_NAME", "Exported")
    assert [*names, committer()] == ["Test", "Set", "Exported"]
