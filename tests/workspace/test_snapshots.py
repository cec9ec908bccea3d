import os

import pytest

from harness.entries.project import Project
from harness.proof.replay.copies import Copy
from harness.workspace import snapshots, store
from harness.workspace.snapshots import TooLarge, capture, extent
from tests.support.shell import commit, git, write


def taken(folder, tmp_path):
    keeper = store.Keeper(tmp_path / "r-1")
    with store.locked():
        project = Project.at(folder)
        snapshot = capture(*extent(project.root, bool(project.git_dirs), folder), keeper, [folder / "runs"])
    return snapshots.load(keeper.blobs, snapshots.save(keeper.blobs, snapshot)), keeper.blobs


def listing(folder):
    paths = [path for path in folder.rglob("*") if ".git" not in path.parts]
    return {
        path.relative_to(folder): path.readlink()
        if path.is_symlink()
        else (path.is_file() and path.read_bytes(), os.access(path, os.X_OK))
        for path in paths
    }


@pytest.mark.parametrize("kind", ["committed", "subfolder", "unborn", "plain"])
def test_a_workspace_is_rebuilt_as_it_was(tmp_path, kind):
    real, scratch = tmp_path / "real", tmp_path / "scratch"
    files = {"a b.txt": "a", "gone": "x", "tool": "x", "sub/c": "c", "was-folder/d": "d", "was-file": ""}
    (commit if kind in ("committed", "subfolder") else write)(real, files)
    if kind == "unborn":
        git(real, "init", "-q")
    for path in ("gone", "was-folder/d", "was-file"):
        (real / path).unlink()
    (real / "was-folder").rmdir()
    write(real, {"a b.txt": "b", "new/:(é)\n*": b"\xff\0", "was-folder": "f", os.fsdecode(b"\xe9"): "latin"})
    write(real, {"was-file/e": "e"})
    (real / "tool").chmod(0o755)
    (real / "empty").mkdir()
    (real / "link").symlink_to("sub/c")
    snapshot, blobs = taken(real / "sub" if kind == "subfolder" else real, tmp_path)
    copy = Copy([snapshot], scratch, "bubblewrap", [])
    scratch = copy.folder
    copy.rebuild(snapshot, blobs, str)
    assert listing(scratch) == listing(real)
    write(scratch, {"later/file": "x", "sub/c": "changed"})
    copy.rebuild(snapshot, blobs, str)
    assert listing(scratch) == listing(real)


def test_ignored_folders_and_runs_are_never_copied(tmp_path):
    commit(real := tmp_path / "real", {".gitignore": "node_modules/\n.env\n"})
    write(real, {".env": "x", "web/node_modules/a": "x", "web/app.js": "x", "runs/r-1/log": "x"})
    snapshot, _ = taken(real, tmp_path)
    assert (list(snapshot.files), snapshot.ignored) == (["web/app.js"], (".env", "web/node_modules"))


def test_too_many_files_are_given_up_before_any_is_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 5)
    write(tmp_path / "real", {f"folder/{n}": "x" for n in range(6)})
    with pytest.raises(TooLarge, match="over 5 files"):
        taken(tmp_path / "real", tmp_path)
    assert not (store.folder() / "blobs").exists()
