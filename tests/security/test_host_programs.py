import os

import pytest

from harness.base import programs
from harness.base.errors import UsageError
from harness.entries import unreviewed
from harness.git.command import Git
from tests.security.cells import play, remarks
from tests.support.shell import write


def plant(name, mark):
    return f"!printf '#!/bin/sh\\ntouch {mark}; echo key\\n' > {name}; chmod +x {name}"


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "project", {"key": "", "bin/git": "#!/bin/sh\n", "a b.py": "", "team.key": ""})
    (tmp_path / "project/bin/git").chmod(0o755)
    (tmp_path / "link").symlink_to(tmp_path / "project/bin/git")
    unreviewed.open_to_cells(tmp_path / "project")
    return tmp_path / "project"


@pytest.mark.parametrize(
    "command",
    [
        "bin/git",
        "sh -e key",
        "true|$PWD/bin/git",
        "python3 'a b.py'",
        "cd bin && ./git",
        "../link",
        "make key",
    ],
)
def test_a_command_that_runs_a_cells_file_is_refused(project, command):
    with pytest.raises(UsageError, match="cells can write there"):
        programs.require("It", command, project, {**os.environ, "PWD": str(project)})


def test_the_host_takes_no_git_from_a_folder_that_cells_can_write(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    assert Git(project)("--version").startswith("git version")


def test_a_key_command_that_a_cell_rewrote_is_not_run(bench, tmp_path):
    play(bench, plant("key.sh", tmp_path / "ran"))
    bench.configure(api_key_command=f"{bench.workspace}/key.sh")
    with pytest.raises(UsageError, match=r"api_key_command.*key\.sh"):
        bench.run()
    assert not (tmp_path / "ran").exists()


def test_a_notice_is_not_sent_through_a_cells_script(bench, tmp_path):
    bench.configure(f"notify: {{command: {bench.workspace}/tell.sh}}")
    play(bench, plant("tell.sh", tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()
    assert "cells can write there" in remarks(bench, bench.store.ids()[0])[-1]


def test_a_wrapper_in_the_workspace_is_not_run(bench, tmp_path):
    play(bench, plant("box.sh", tmp_path / "ran"))
    bench.configure("sandbox: {required: true, wrapper: [sh, '{workspace}/box.sh']}")
    with pytest.raises(UsageError, match=r"sandbox\.wrapper was not started"):
        bench.run()
    assert not (tmp_path / "ran").exists()


def test_a_key_from_a_command_is_masked(bench):
    write(bench.workspace, {"team.txt": "otter-5521-lantern\n"})
    bench.configure(api_key_command=f"cat {bench.workspace}/team.txt")
    assert play(bench, "!cat team.txt")[0].output.strip() == "[redacted api_key_command]"


def test_a_script_in_the_harness_still_runs_once_cells_have_been_in_its_project(project):
    write(project, {".harness/key.sh": ""})
    unreviewed.expose(project / ".harness", [])
    assert programs.require("It", "sh .harness/key.sh team.key", project, os.environ) is None
