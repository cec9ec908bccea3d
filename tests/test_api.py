import asyncio
import functools
import json
import os
import subprocess
import sys
import threading

import pytest

import harness
from harness import Harness, HarnessError
from tests.support.scripted import code
from tests.support.shell import wait_for


def test_only_a_few_names_are_public():
    assert {name: bool(getattr(harness, name)) for name in harness.__all__} == dict.fromkeys(
        ["Harness", "HarnessError", "RunResult", "__version__"], True
    )


def test_run_works_with_and_without_a_running_loop(bench, model):
    model.otherwise = lambda asked: code("finish(context.upper())")
    opened = Harness.open(bench.folder, trust=True)

    async def inside():
        return opened.run("Shout.", context="b").answer, (await opened.arun("Shout.", context="c")).answer

    assert opened.run("Shout.", context=bench.workspace / "README.md").answer == "A PROJECT.\n"
    assert asyncio.run(inside()) == ("B", "C")


def test_bad_use_raises(bench, tmp_path):
    with pytest.raises(HarnessError, match="harness trust"):
        Harness.open(bench.folder).run("Go.")
    with pytest.raises(TypeError, match="max_turn"):
        Harness.open(bench.folder, trust=True).run("Go.", max_turn=1)


@pytest.mark.parametrize("by_threads", [False, True])
def test_a_run_that_ends_leaves_anothers_request_alone(bench, model, by_threads):
    arrived, first_ended = threading.Event(), threading.Event()

    def reply(asked):
        if "Slow" in asked.task:
            arrived.set()
        (first_ended if "Slow" in asked.task else arrived).wait(60)
        return "Done."

    model.otherwise = reply
    bench.configure(via="litellm", retries=1)
    opened = Harness.open(bench.folder, trust=True)
    start = functools.partial(asyncio.to_thread, opened.run) if by_threads else opened.arun

    async def both():
        slow = asyncio.ensure_future(start("Slow."))
        await start("Quick.")
        first_ended.set()
        return await slow

    assert asyncio.run(both()).status == "done"
    assert len(model.requests) == 2


def test_cancelling_interrupts_the_run_before_it_returns(bench, model):
    model.otherwise = lambda asked: code("open('begun', 'w').close()\nwhile True: pass")
    opened = Harness.open(bench.folder, trust=True)

    async def cancelled():
        task = asyncio.ensure_future(opened.arun("Spin.", workspace=bench.workspace))
        await asyncio.to_thread(wait_for, (bench.workspace / "begun").exists)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    [start] = bench.store.starts()
    assert bench.events(start.run, "status")[-1].status == "interrupted"


CALLER = """
import asyncio, gc, json, logging, os, resource, signal, sys, warnings
from harness import Harness

def state():
    loggers = map(logging.getLogger, ("", "asyncio", "httpx"))
    return {
        "environment": dict(os.environ),
        "gc": (gc.get_freeze_count(), gc.isenabled(), gc.get_threshold()),
        "logging": [(each.level, list(each.filters), list(each.handlers)) for each in loggers],
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        # The YAML library sets filters for its own classes of warning.
        "warnings": [each for each in warnings.filters if "ruamel" not in each[2].__module__],
        "loop": asyncio.get_event_loop_policy()._local._loop,
    }

def stay_here(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        print("It looked up", args[0], file=sys.stderr)
        raise OSError("This test has no network.")

sys.addaudithook(stay_here)
asyncio.set_event_loop(asyncio.new_event_loop())
resource.setrlimit(resource.RLIMIT_NOFILE, (512, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before = state()
answer = Harness.open(sys.argv[1], trust=True).run("Go.").answer
print(json.dumps([answer, [name for name, now in state().items() if now != before[name]]]))
"""


def test_the_callers_process_is_left_as_it_was(bench, model):
    model.script(code("finish(7)"))
    bench.configure(via="litellm")
    environ = {
        name: value for name, value in os.environ.items() if not name.startswith(("LITELLM", "TIKTOKEN"))
    }
    command = [sys.executable, "-c", CALLER, bench.folder]
    done = subprocess.run(command, env=environ, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [7, []]
    assert done.stderr == ""
