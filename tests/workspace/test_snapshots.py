import os
import re

import pytest

from harness.workspace import snapshots
from tests.security.cells import play
from tests.support.shell import commit, git, write

LISTING = """
import os
for top, folders, names in os.walk(b'.'):
    folders[:] = sorted(set(folders) - {b'.git'})
    for path in (os.path.join(top, name) for name in (*folders, *sorted(names))):
        held = os.readlink(path) if os.path.islink(path) else os.path.isfile(path) and open(path, 'rb').read()
        print(path, held, os.access(path, os.X_OK))
"""


@pytest.mark.parametrize("kind", ["committed", "subfolder", "unborn", "plain"])
def test_a_workspace_is_rebuilt_as_it_was(bench, tmp_path, kind):
    real = tmp_path / "real"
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
    inside = kind == "subfolder"
    [cell] = play(bench, "%cd -q ..\n" * inside + LISTING, workspace=str(real / "sub" if inside else real))
    assert "b'./link' b'sub/c'" in cell.output
    write(real, {"later/file": "x", "sub/c": "changed"})
    assert bench.json("replay", bench.store.ids()[0], "--trust").status == "identical"


def test_a_pin_copies_no_ignored_folder(bench):
    commit(bench.workspace, {".gitignore": "node_modules/\n"})
    write(bench.workspace, {"web/node_modules/a": "PACKAGE", "web/app.js": "SOURCE"})
    play(bench, "finish(1)")
    bench.call("pin", "--trust")
    assert set(re.findall("PACKAGE|SOURCE", git(bench.folder, "show", "HEAD"))) == {"SOURCE"}


def test_too_many_files_are_given_up(bench, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 5)
    write(bench.workspace, {f"folder/{n}": "x" for n in range(6)})
    play(bench, "1")
    assert "over 5 files" in bench.json("replay", "--trust", expect=2).reason
