import psutil

from tests.security.cells import asked
from tests.support.scripted import code
from tests.support.shell import harness, wait_for


def test_an_approved_command_ends_with_a_killed_daemon(bench, daemon, model):
    command, noted = "sleep 100 & echo $! > pid.new; mv pid.new pid; wait", bench.workspace / "pid"
    model.script(code(f"await request_approval({command!r}, 'it is needed')"))
    model.otherwise = "Done."
    harness("run", "Work.", "--detach", "--trust", "-H", bench.folder, "-C", bench.workspace)
    harness("approve", asked(bench).id, "-H", bench.folder)
    wait_for(noted.exists)
    sleeper = psutil.Process(int(noted.read_text()))
    psutil.Process(daemon.greet()["pid"]).kill()
    try:
        wait_for(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE, 10)
    except AssertionError:
        sleeper.kill()
        raise
