import asyncio
import base64
import fcntl
import os
import re
import time

import pytest

from harness import HarnessError
from harness.kernel import forked
from harness.kernel.interface import KernelSetup
from tests.kernel.rig import CHANNEL, until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def unlocked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


HOLD_LOCK = """
import fcntl, subprocess
with open('lock', 'w') as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    child = subprocess.Popen(['sh', '-c', 'trap "" INT TERM; sleep 600'], pass_fds=[lock.fileno()])
"""


def test_output_of_every_kind_arrives_in_order(rig):
    code = """
import ctypes, os, sys, threading
print('python', end=' ')
os.write(2, b'descriptor ')
ctypes.CDLL(None).printf(b'c ')
thread = threading.Thread(target=print, args=['thread']); thread.start(); thread.join()
!echo shell
display('shown')
6 * 7"""
    assert rig.out(code) == "python descriptor c thread\nshell\n'shown'\n42"
    assert rig.out("_ + 1") == "43"


def test_output_is_cleaned(rig):
    code = r"""import os
print('\x1b[31mred\x1b[0m\x1b]0;title\x07', '\ud800')
print('10%\r50%\r100%\r')
os.write(1, b'\xff\x00');"""
    assert rig.out(code) == "red \\ud800\n100%\n\ufffd\ufffd"


@pytest.mark.parametrize("flood", ["print('x' * 200_000_000)", "!yes line | head -c 200000000"])
def test_a_flood_gives_head_tail_and_a_capped_file(rig, flood):
    output = rig.out(f"print('first')\n{flood}\nprint('last')")
    assert output.startswith("first")
    assert output.endswith("last")
    assert len(output) < 10_500
    path = re.search(r"the first 32 MB is in (\S+)", output)[1]
    assert rig.out(f"import os; os.path.getsize({path!r})") == str(32 * 2**20)


@pytest.mark.parametrize("code", ["'x' * 50_000", "display('x' * 50_000)", "raise ValueError('x' * 50_000)"])
def test_values_displays_and_tracebacks_are_capped_too(rig, code):
    output = rig.run(code).output
    assert len(output) < 10_500
    path = re.search(r"the whole is in (\S+)", output)[1]
    assert rig.out(f"'x' * 50_000 in open({path!r}).read()") == "True"


def test_a_traceback_is_plain_and_has_no_frame_of_ours(rig):
    rig.out("def f():\n    finish(object())")
    assert rig.error("f()").splitlines() == [
        "Traceback (most recent call last):",
        '  File "<cell>", line 1, in <module>',
        "    f()",
        '  File "<cell>", line 2, in f',
        "    finish(object())",
        "TypeError: finish takes a JSON value, and value is of type object. Convert it first.",
    ]
    assert len(rig.error("def a(): b()\ndef b(): a()\na()").splitlines()) < 25
    assert "SyntaxError" in rig.error("def f(:")
    assert "IndentationError" in rig.error("if 1:\n    a\n  b")


def test_a_failed_shell_command_shows_its_exit_code(rig):
    assert rig.out("!echo hi; exit 3") == "hi\n[exit code 3]"
    assert rig.out("lines = !echo hi; exit 4\nlines") == "[exit code 4]\n['hi']"
    assert rig.error("%%bash\necho a\nexit 5") == "a\n[exit code 5]"


@pytest.mark.parametrize(
    "code", ["input('?')", "import getpass; getpass.getpass()", "%%bash\nread x </dev/tty"]
)
def test_a_prompt_fails_at_once(rig, code):
    assert re.search("Nobody can type|exit code", rig.error(code))


def test_help_prints_without_a_pager(rig):
    assert "exactly" in rig.out("help(edit)")
    assert "__weakref__" not in rig.out("class Plain: pass\nhelp(Plain)")
    assert "number of items" in rig.out("len?")


@pytest.mark.parametrize(
    ("code", "cause"),
    [("os._exit(3)", "exit code 3"), ("os.kill(os.getpid(), 9)", "killed"), ("os.abort()", "ABRT")],
)
def test_a_dying_kernel_still_shows_what_it_printed(rig, code, cause):
    result = rig.run(f"import os; print('before'); {code}")
    assert result.status == "died"
    assert rig.kernel.alive is False
    assert result.output.startswith("before\n")
    assert cause in result.output
    assert rig.fresh().out("1") == "1"


@pytest.mark.parametrize(
    "code",
    ["exit()", "import sys; sys.exit(2)", "import sys; sys.stdout.close()", "import sys; sys.stderr = 1"],
)
def test_the_kernel_survives_a_cell_that_leaves(rig, code):
    rig.run(f"kept = 1; {code}")
    assert rig.out("print(kept)") == "1"


@pytest.mark.parametrize(
    "stuck",
    [
        "while True: pass",
        "await asyncio.Event().wait()",
        "await asyncio.sleep(0)\nwhile True: pass",
        "async def spin():\n    while True: pass\nawait asyncio.gather(spin())",
        "asyncio.run(asyncio.sleep(600))",
        "!sleep 600",
    ],
)
def test_a_cell_past_its_deadline_is_interrupted_and_variables_survive(rig, stuck):
    rig.out("import asyncio; kept = 1")
    assert rig.run(stuck, seconds=0.15).status == "timeout"
    assert rig.out("await asyncio.sleep(0); kept") == "1"


def test_a_cell_that_ignores_interrupts_is_killed(rig, monkeypatch):
    monkeypatch.setattr(forked, "SECONDS_TO_OBEY", 0.05)
    code = CHANNEL + "import signal; signal.signal(2, signal.SIG_IGN); call_sync('wait')"
    running = rig.loop.create_task(rig.kernel.execute(code, 600))
    rig.wait(rig.waiting.wait())
    rig.kernel.interrupt()
    assert rig.wait(running).status == "interrupted"
    assert not rig.kernel.alive


def test_excused_time_does_not_count(rig):
    started = time.monotonic()
    cell = rig.kernel.execute("sum(range(10**7))", 0.01, lambda: time.monotonic() - started)
    assert rig.wait(cell).status == "ok"


@pytest.mark.parametrize("end", ["timeout", "close"])
def test_a_cells_children_are_ended(rig, end):
    rig.out(HOLD_LOCK)
    assert not unlocked(rig.folder / "lock")
    if end == "timeout":
        assert rig.run("child.wait()", seconds=0.1).status == "timeout"
        assert rig.kernel.alive
    else:
        rig.wait(rig.kernel.close())
    until(lambda: unlocked(rig.folder / "lock"))


def test_cancelling_execute_stops_the_cell(rig):
    running = rig.loop.create_task(rig.kernel.execute(CHANNEL + "await call('wait')", 600))
    rig.wait(rig.waiting.wait())
    running.cancel()
    rig.wait(rig.cancelled.wait())
    assert rig.out("'next'").endswith("'next'")


def test_forks_have_their_own_random_state_folder_and_environment(rig):
    draw = "import os, random, numpy; random.random(), numpy.random.rand(), os.getenv('MARK'), os.getcwd()"
    first = rig.out(draw)
    rig.out("os.environ['MARK'] = 'x'; os.chdir('/')")
    assert rig.fresh(seed=1).out(draw) == first
    other = rig.fresh(seed=2).out(draw).split(",")
    assert [a == b for a, b in zip(first.split(","), other, strict=True)] == [False, False, True, True]


def test_closed_kernels_leave_no_descriptors_or_files(rig):
    async def one(seed):
        kernel = await rig.template.kernel(KernelSetup(rig.folder, seed), rig.host)
        result = await kernel.execute(f"finish({seed})", 60)
        await kernel.close()
        return result.answer

    async def many():
        return await asyncio.gather(*map(one, range(12)))

    def held():
        rig.wait(asyncio.sleep(0))
        return len(os.listdir("/dev/fd")), len(list(rig.template.scratch.glob("shared/*")))  # noqa: PTH208

    before = held()
    assert rig.wait(many()) == list(range(12))
    until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_displayed_images_come_back_capped(rig):
    rig.out("from IPython.display import Image")
    result = rig.run(f"for _ in range(9): display(Image({PNG!r}))")
    assert [base64.b64decode(image.data) for image in result.images] == [PNG] * 8
    assert "at most 8" in result.output
    result = rig.run(f"Image({PNG!r} + bytes(4_000_000))")
    assert not result.images
    assert "the limit is" in result.output
    assert not rig.run("Image(b'not a picture', format='png')").images


@pytest.mark.parametrize("reply", [b"[", b"[]", b'{"status": "died"}', b'{"status": "ok", "images": [1]}'])
def test_a_malformed_reply_is_an_error_in_the_cell(reply):
    result = forked.cell_result(reply, "")
    assert result.status == "error"
    assert "made no sense" in result.output


def test_commands_give_code_and_output(rig):
    done = rig.wait(rig.template.command("pwd; echo bad >&2; exit 2", rig.folder, 60))
    assert (done.exit_code, done.output) == (2, f"{rig.folder}\nbad\n")
    assert rig.wait(rig.template.command("sleep 600", rig.folder, 0.05)).exit_code is None
    assert rig.wait(rig.template.command("true", rig.folder / "gone", 60)).exit_code == 127


@pytest.mark.parametrize(
    "make", ["os.symlink({secret!r}, path)", "os.mkfifo(path)", "os.mkdir(path)", "pass"]
)
def test_only_regular_files_are_taken_from_the_outbox(rig, tmp_path, make):
    (tmp_path / "secret").write_text("private")
    path = rig.template.scratch / "outbox" / rig.folder.name
    rig.out(f"import os; path = {str(path)!r}\n" + make.format(secret=str(tmp_path / "secret")))
    for name in (path.name, "../log", "..", ""):
        with pytest.raises(HarnessError):
            rig.template.take(name, tmp_path / "taken")
    assert not (tmp_path / "taken").exists()


def test_a_cell_gets_the_whole_of_jupyters_packages_though_the_kernel_starts_with_a_part(rig):
    assert rig.out("import sys; 'jupyter_client.manager' in sys.modules") == "False"
    assert rig.out("from jupyter_client import KernelManager; KernelManager.__name__") == "'KernelManager'"
    assert (
        rig.out("import ipykernel; bool(ipykernel.__version__), ipykernel.get_connection_file.__name__")
        == "(True, 'get_connection_file')"
    )
