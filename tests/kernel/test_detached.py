import subprocess
import sys
from pathlib import Path

import pytest

from harness.base import home
from harness.kernel.detached import JobState, job_state, kill_job, start_detached
from tests.kernel.rig import needs_sandbox, spec_for, until

HOST = """
import sys
from pathlib import Path
from harness.kernel.detached import start_detached
from harness.kernel.interface import TemplateSpec
folder = Path(sys.argv[1])
start_detached(TemplateSpec(folder, {}), 'read word < gate; echo $word; exit 3', folder, folder / 'job')
"""


def ended(job):
    until(lambda: job_state(job).status != "running")
    return job_state(job)


def test_a_job_outlives_its_host(tmp_path):
    subprocess.run(["mkfifo", tmp_path / "gate"], check=True)
    subprocess.run([sys.executable, "-c", HOST, tmp_path], check=True)
    assert job_state(tmp_path / "job") == JobState("running")
    (tmp_path / "gate").write_text("later\n")
    assert ended(tmp_path / "job") == JobState("exited", 3)
    assert (tmp_path / "job/output.log").read_text() == "later\n"
    assert not list(home.sockets().iterdir())


@pytest.mark.parametrize("profile", ["workspace", "off"])
def test_a_job_can_be_killed_at_once_and_twice(tmp_path, profile):
    start_detached(spec_for(tmp_path, profile), "sleep 600", tmp_path, tmp_path / "job")
    kill_job(tmp_path / "job")
    assert ended(tmp_path / "job") == JobState("exited", 137)
    kill_job(tmp_path / "job")
    (tmp_path / "job/exit").unlink()
    assert job_state(tmp_path / "job") == JobState("lost")


def test_the_log_keeps_its_head_and_tail(tmp_path):
    command = "echo first; yes | head -c 40000000; echo last"
    start_detached(spec_for(tmp_path), command, tmp_path, tmp_path / "job")
    ended(tmp_path / "job")
    log = (tmp_path / "job/output.log").read_bytes()
    assert log.startswith(b"first")
    assert log.endswith(b"last\n")
    assert len(log) <= 16 * 2**20


@needs_sandbox
@pytest.mark.parametrize(("profile", "written"), [("off", True), ("workspace", False)])
def test_a_sandboxed_job_cannot_write_its_own_record(tmp_path, profile, written):
    start_detached(spec_for(tmp_path, profile), "touch job/forged", tmp_path, tmp_path / "job")
    assert (ended(tmp_path / "job").exit_code == 0) == Path(tmp_path, "job/forged").exists() == written
