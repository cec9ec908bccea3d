import pytest

from harness.git.command import Git
from harness.git.landing import NotLanded, commit_files
from tests.support.shell import commit, git, write

CHANGE = {"kept/old.md": ("100644", b"new\n"), "gone/only.md": None, "made/run é.sh": ("100755", b"x\n")}


@pytest.fixture
def top(tmp_path):
    commit(tmp_path / "top", {"kept/old.md": "old\n", "gone/only.md": "only\n", "mine.txt": "mine\n"})
    return tmp_path / "top"


def looks(top):
    paths = [path for path in top.rglob("*") if ".git" not in path.parts]
    files = {path: path.is_file() and path.read_bytes() for path in paths}
    return git(top, "rev-parse", "HEAD"), git(top, "ls-files", "--stage"), files


def test_head_index_and_files_move_and_other_work_stays(top):
    write(top, {"mine.txt": "staged\n"})
    git(top, "add", "mine.txt")
    made = commit_files(Git(top), CHANGE, "Change\n")
    assert git(top, "rev-parse", "HEAD") == made
    assert git(top, "diff-files", "--name-only") == ""
    assert git(top, "status", "--short") == "M  mine.txt"
    assert not (top / "gone").exists()


def test_a_first_commit_lands(tmp_path):
    git(tmp_path, "init", "-q", "new")
    commit_files(Git(tmp_path / "new"), {"a": ("100644", b"a"), "link": ("120000", b"a")}, "First\n")
    assert (tmp_path / "new/link").read_text() == "a"
    assert git(tmp_path / "new", "status", "--short") == ""


def test_a_file_and_a_folder_trade_places(top):
    files = {"gone/only.md": None, "gone": ("100644", b"x"), "mine.txt": None, "mine.txt/a": ("100644", b"x")}
    commit_files(Git(top), files, "Trade\n")
    assert git(top, "ls-files").split() == ["gone", "kept/old.md", "mine.txt/a"]
    assert git(top, "status", "--short") == ""


def staged_only(top):
    write(top, {"kept/old.md": "mine\n"})
    git(top, "add", "kept")
    write(top, {"kept/old.md": "old\n"})


def hidden_from_status(top):
    git(top, "update-index", "--assume-unchanged", "kept/old.md")
    write(top, {"kept/old.md": "mine\n"})


@pytest.mark.parametrize(
    ("upset", "cause"),
    [
        (staged_only, "uncommitted"),
        (hidden_from_status, "uncommitted"),
        (lambda top: write(top, {"gone/only.md": "mine\n"}), "uncommitted"),
        (lambda top: write(top, {".gitignore": "made\n", "made/run é.sh": "mine\n"}), "uncommitted"),
        (lambda top: write(top, {"made/run é.sh/inner": "mine\n"}), "uncommitted"),
        (lambda top: (top / "made").symlink_to("kept"), "where a folder is needed"),
        (lambda top: git(top, "bisect", "start"), "bisect is under way"),
        (lambda top: (top / ".git/refs/heads/main.lock").touch(), "could not move HEAD"),
    ],
)
def test_a_landing_that_cannot_be_made_changes_nothing(top, upset, cause):
    upset(top)
    before = looks(top)
    with pytest.raises(NotLanded, match=cause):
        commit_files(Git(top), CHANGE, "Change\n")
    assert looks(top) == before
    assert not (top / ".git/index.lock").exists()
