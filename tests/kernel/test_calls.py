import pytest

from tests.kernel.rig import CHANNEL


@pytest.fixture
def rig(rig):
    rig.out(CHANNEL)
    return rig


def test_concurrent_calls_reach_the_host_in_order(rig):
    result = rig.run("finish(await asyncio.gather(*(call('echo', name=n) for n in range(200))))")
    assert result.answer == [args for _, args in rig.calls] == [{"name": n} for n in range(200)]


@pytest.mark.parametrize(
    "code",
    [
        "call_sync('echo', n=1)",
        "asyncio.run(call('echo', n=1))",
        "await asyncio.to_thread(call_sync, 'echo', n=1)",
        "await asyncio.to_thread(asyncio.run, call('echo', n=1))",
    ],
)
def test_calls_work_from_threads_and_nested_loops(rig, code):
    assert rig.out(code) == "{'n': 1}"
    assert rig.out("await call('echo')") == "{}"


@pytest.mark.parametrize(
    ("kind", "seen"), [("KeyError",) * 2, ("SystemExit", "HostError"), ("open", "HostError")]
)
def test_a_refusal_is_raised_in_the_cell(rig, kind, seen):
    assert rig.error(f"await call('refuse', kind={kind!r})").splitlines()[-1].startswith(f"{seen}: ")


def test_bad_arguments_fail_in_the_cell(rig):
    assert "TypeError: echo takes only values that JSON" in rig.error("await call('echo', x=object())")
    assert "TypeError" in rig.error("await call('echo', x=float('nan'))")
    assert "the limit is 64 MB" in rig.error("await call('echo', x='x' * 70_000_000)")
    assert rig.calls == []
    assert rig.out(r"await call('echo', x='\ud800é')") == "{'x': '?é'}"


def test_a_cancelled_wait_cancels_the_handler(rig):
    assert "TimeoutError" in rig.error("await asyncio.wait_for(call('wait'), 0.01)")
    assert rig.wait(rig.cancelled.wait())


@pytest.mark.parametrize("code", ["await call('wait')", "call_sync('wait')"])
def test_an_interrupt_cancels_the_handler(rig, code):
    running = rig.loop.create_task(rig.kernel.execute(code, 600))
    rig.wait(rig.waiting.wait())
    rig.kernel.interrupt()
    assert rig.wait(running).status == "interrupted"
    assert rig.wait(rig.cancelled.wait())
    assert rig.kernel.alive


def test_a_kernels_death_cancels_its_handlers(rig):
    rig.out("task = asyncio.create_task(call('wait'))")
    rig.wait(rig.waiting.wait())
    assert rig.run("import os; os._exit(1)").status == "died"
    assert rig.wait(rig.cancelled.wait())


@pytest.mark.parametrize(
    "code", ["call('a')", "h = call('a')", "hs = [call('a')]", "call('a').x", "call('a')\n1"]
)
def test_a_forgotten_await_gets_one_hint(rig, code):
    assert [line for line in rig.run(code).output.splitlines() if "[hint" in line and "await" in line]
    assert rig.out("2") == "2"


def test_asyncio_run_gives_the_cell_its_own_loop_and_task_back(rig):
    """It uses private names of asyncio, which a new Python may change."""
    where = "(asyncio.get_running_loop(), asyncio.current_task())"
    inner = f"import asyncio\nasync def inner(): return {where}\nawait asyncio.sleep(0)\n"
    assert (
        rig.out(f"{inner}[len(set(each)) for each in zip({where}, asyncio.run(inner()), {where})]")
        == "[2, 2]"
    )
