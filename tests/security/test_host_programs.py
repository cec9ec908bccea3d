import os

import pytest

from harness.base.errors import UsageError
from tests.security.cells import play, remarks
from tests.support.scripted import code
from tests.support.shell import harness, write


def plant(name, mark):
    return f"!printf '#!/bin/sh\\ntouch {mark}; echo key\\n' > {name}; chmod +x {name}"


@pytest.fixture
def project(bench, monkeypatch):
    """The current folder, in which cells have run."""
    write(bench.workspace, {"key": "", "bin/git": "#!/bin/sh\n", "a b.py": "", "team.key": ""})
    (bench.workspace / "bin/git").chmod(0o755)
    (bench.workspace.parent / "link").symlink_to(bench.workspace / "bin/git")
    play(bench, "1")
    monkeypatch.chdir(bench.workspace)
    monkeypatch.setenv("PWD", str(bench.workspace))
    return bench.workspace


def test_a_command_that_runs_a_cells_file_is_refused(bench, project):
    for command in (
        "bin/git",
        "sh -e key",
        "true|$PWD/bin/git",
        "python3 'a b.py'",
        "cd bin && ./git",
        "../link",
        "make key",
    ):
        bench.configure(api_key_command=command)
        assert "cells can write there" in bench.refusal("run", "Go.", "--trust"), command


def test_the_host_takes_no_git_from_a_folder_that_cells_can_write(bench, project):
    path = f"{project}/bin:{os.environ['PATH']}"
    assert harness("check", *bench.place, "--json", env={"PATH": path}).json.passed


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


def test_a_script_in_the_harness_still_runs_once_cells_have_been_in_its_project(bench, model):
    bench.folder = bench.workspace / ".harness"
    bench.configure(
        files={"key.sh": 'cat "$1"', "../team.key": "the-teams-key"},
        api_key_command="sh .harness/key.sh team.key",
    )
    model.otherwise = code("finish(1)")
    for _ in range(2):
        harness("run", "Go.", "--trust", cwd=bench.workspace)
    assert model.requests[1].headers["Authorization"] == "Bearer the-teams-key"
