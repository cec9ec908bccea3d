"""Each runaway here has a bound of its own, far past the limit, so a failure harms nothing."""

import psutil
import pytest

from harness.injected.ceiling import Ceiling
from harness.kernel.detached import job_state, start_detached
from tests.kernel.rig import Rig, spec_for, until

LIMITS = {"memory": 0.3, "processes": 20}
GROWS = "import time\nheld = [(b'x' * 10**7, time.sleep(0.01)) for _ in range(100)]\ntime.sleep(20)"


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_HOME", str(tmp_path_factory.mktemp("state")))
        rig = Rig(spec_for(tmp_path_factory.mktemp("workspace"), sandbox=LIMITS))
    yield rig
    rig.close()


def test_a_cell_that_allocates_without_bound_ends_and_is_told_why(limited):
    result = limited.fresh().run(f"print('began')\n{GROWS}")
    assert result.status == "died"
    assert result.output.startswith("began\n[Ended, with all that it started: it held")
    assert limited.fresh().out("1 + 1") == "2"


@pytest.mark.parametrize("own_session", [False, True])
def test_a_cell_that_forks_without_bound_ends(limited, own_session):
    spawn = f"subprocess.Popen(['sleep', '20'], start_new_session={own_session})"
    result = limited.fresh().run(
        f"import subprocess\n[child.wait() for child in [{spawn} for _ in range(60)]]"
    )
    assert "over 20 processes (sandbox.processes)" in result.output


def test_a_cell_that_starts_threads_without_bound_ends(limited):
    code = (
        "import threading, time\nfor _ in range(200): threading.Thread(target=time.sleep, args=[20]).start()"
    )
    assert "over 80 threads" in limited.fresh().run(f"{code}\ntime.sleep(20)").output


def test_pages_that_forks_share_count_once(limited):
    code = """
import multiprocessing, time
data = b'x' * 10**8
with multiprocessing.get_context('fork').Pool(5) as pool:
    print(len(pool.map(time.sleep, [0.4] * 5)))
"""
    assert limited.fresh().out(code) == "5"


def test_a_check_has_the_same_limits(limited):
    command = "for n in $(seq 60); do sleep 20 & done; wait"
    assert "sandbox.processes" in limited.wait(limited.template.command(command, limited.folder, 60)).output


def test_a_job_has_the_same_limits(tmp_path):
    command = "for n in $(seq 60); do sleep 20 & done; wait"
    start_detached(spec_for(tmp_path, sandbox=LIMITS), command, tmp_path, tmp_path / "job")
    until(lambda: job_state(tmp_path / "job").status != "running")
    assert "sandbox.processes" in (tmp_path / "job/output.log").read_text()


def test_with_no_setting_the_limit_follows_the_memory_that_is_free(monkeypatch):
    scarce = psutil.virtual_memory()._replace(available=1000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: scarce)
    with psutil.Popen(["sleep", "20"], start_new_session=True) as child:
        limits = Ceiling(None, 20)
        until(lambda: limits.enforce([child.pid]))
        assert child.wait() == -9
