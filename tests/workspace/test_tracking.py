import contextlib
import itertools
import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.workspace import store, tracking
from harness.workspace.restoring import restore
from harness.workspace.tracking import Tracker
from tests.support.shell import commit, git, write
from tests.workspace.test_undo import contents

NAMES = st.sampled_from(["a", "b", os.fsdecode(b"\xe9\n*")])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
STEPS = st.tuples(
    st.sampled_from(["write", "write", "mkdir", "remove", "move", "link", "chmod"]), PATHS, PATHS
)
numbers = itertools.count()


@contextlib.contextmanager
def tracked(root, listen=True):
    keeper = store.Keeper(root.parent / f"r-{next(numbers)}")
    with (
        store.locked(),
        contextlib.closing(Tracker(root, (root / ".git").exists(), keeper, [], listen)) as tracker,
    ):
        tracker.open()
        yield tracker


def perform(root, verb, name, other):
    path = root / name
    with contextlib.suppress(OSError):
        if verb == "write":
            write(root, {name: f"{next(numbers) % 10}"})
        elif verb == "mkdir":
            path.mkdir(parents=True)
        elif verb == "remove":
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        elif verb == "move":
            path.rename(root / other)
        elif verb == "link":
            path.symlink_to(other)
        else:
            path.chmod(0o750)


@pytest.mark.parametrize("listen", [True, False])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, max_size=8), st.lists(st.lists(STEPS, max_size=5), max_size=4))
def test_any_changes_can_be_put_back_and_made_again(tmp_path, listen, first, cells):
    (root := tmp_path / str(next(numbers))).mkdir()
    for step in first:
        perform(root, *step)
    before, changes = contents(root), []
    with tracked(root, listen) as tracker:
        for cell in cells:
            for step in cell:
                perform(root, *step)
            changes += tracker.look()
        after = contents(root)
        undone = restore(root, tracker.keeper, changes, force=False, dry_run=False)
        assert contents(root) == before
        assert undone.clashes == []
        restore(root, tracker.keeper, undone.changes, force=False, dry_run=False)
        assert contents(root) == after


def test_what_can_be_rebuilt_is_left_out_unless_git_tracks_it(tmp_path):
    commit(root := tmp_path / "shop", {"kept/node_modules/a.js": "1", ".gitignore": "build/\n"})
    with tracked(root) as tracker:
        rebuilt = ("node_modules/a.js", "env/pyvenv.cfg", "target/CACHEDIR.TAG", "kept/__pycache__/a.pyc")
        write(root, dict.fromkeys((*rebuilt, "kept/node_modules/a.js", "build/out"), "2"))
        assert [change.path for change in tracker.look()] == ["build", "build/out", "kept/node_modules/a.js"]


def test_a_large_repositorys_files_come_back_from_git_byte_for_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "COPIED_FILES", 0)
    files = {"clean": "as committed", "edited": "1", "unlooked": "1", "dos.txt": "a\r\nb\r\n"}
    commit(root := tmp_path / "shop", {".gitattributes": "*.txt text eol=crlf\n", **files})
    git(root, "update-index", "--assume-unchanged", "unlooked")
    write(root, {"edited": "2", "unlooked": "2"})
    before = contents(root)
    with tracked(root) as tracker:
        assert b"as committed" not in [path.read_bytes() for path in tracker.keeper.blobs.folder.iterdir()]
        write(root, dict.fromkeys(files, "x"))
        changes = tracker.look()
        shutil.rmtree(root / ".git")
        restore(root, tracker.keeper, changes, force=False, dry_run=False)
    assert contents(root) == before


def test_nothing_is_put_back_through_a_link_that_the_person_made(tmp_path):
    write(root := tmp_path / "shop", {"src/a": "1"})
    with tracked(root) as tracker:
        (root / "src/a").unlink()
        changes = tracker.look()
        (root / "src").rename(tmp_path / "elsewhere")
        (root / "src").symlink_to(tmp_path / "elsewhere")
        assert [clash.path for clash in restore(root, tracker.keeper, changes, False, False).clashes] == [
            "src/a"
        ]
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.parametrize("listen", [True, False])
def test_a_look_at_an_unchanged_workspace_starts_no_process(tmp_path, monkeypatch, listen):
    commit(root := tmp_path / "shop", {"a": "1"})
    with tracked(root, listen) as tracker:
        monkeypatch.delattr(subprocess, "Popen")
        assert tracker.look() == []


@pytest.fixture
def nested(tmp_path):
    commit(root := tmp_path / "shop", {"a": "1"})
    (root / "lib").mkdir()
    git(root / "lib", "init", "-q")
    commit(root / "lib", {"b": "1"}, "First")
    return root / "lib"


def undo(tracker, changes, force=False):
    return restore(tracker.root, tracker.keeper, changes, force=force, dry_run=False)


def start_again(folder):
    git(folder, "init", "-q")
    commit(folder, {"c": "1"}, "Another")


@pytest.mark.parametrize("listen", [True, False])
@pytest.mark.parametrize("loss", ["folder", "history", "replaced"])
def test_a_nested_repository_comes_back_with_its_history(nested, loss, listen):
    with tracked(nested.parent, listen) as tracker:
        shutil.rmtree(nested if loss == "folder" else nested / ".git")
        if loss == "replaced":
            start_again(nested)
        undo(tracker, tracker.look())
    assert git(nested, "log", "--format=%s") == "First"
    assert git(nested, "status", "--porcelain") == ""
    assert git(nested, "fsck") == ""


def test_commits_in_a_nested_repository_stay_even_if_it_was_then_deleted(nested):
    with tracked(nested.parent) as tracker:
        commit(nested, {"b": "2"}, "Second")
        git(nested, "gc", "-q", "--prune=now")
        changes = tracker.look()
        shutil.rmtree(nested)
        undo(tracker, changes + tracker.look())
    assert git(nested, "log", "--format=%s") == "Second\nFirst"
    assert (nested / "b").read_text() == "1"


def test_a_repository_that_came_and_went_is_not_brought_back(nested):
    with tracked(nested.parent) as tracker:
        git(nested.parent, "clone", "-q", "lib", "copy")
        changes = tracker.look()
        shutil.rmtree(nested.parent / "copy")
        undo(tracker, changes + tracker.look())
    assert not (nested.parent / "copy").exists()


def test_a_history_that_the_person_began_since_is_one_clash_and_stays_whole(nested):
    with tracked(nested.parent) as tracker:
        shutil.rmtree(nested / ".git")
        changes = tracker.look()
        start_again(nested)
        assert [clash.path for clash in undo(tracker, changes).clashes] == ["lib/.git"]
        assert git(nested, "log", "--all", "--format=%s") == "Another"
        undo(tracker, changes, force=True)
    assert git(nested, "log", "--format=%s") == "First"
