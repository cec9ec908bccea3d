"""The agents view under Textual's pilot, against the scripted model and generated logs."""

import asyncio
from datetime import UTC, datetime

import msgspec

from harness.base.conversation import Usage
from harness.cli.agents_view import board as boards
from harness.cli.agents_view.app import AgentsView
from harness.cli.agents_view.board import Board
from harness.cli.steering import Steering
from harness.entries.repository import Repository
from harness.trajectory import events as ev
from harness.trajectory.log import encode
from harness.trajectory.store import pending_approvals
from tests.support.scripted import code
from tests.support.shell import harness, wait_for


def drive(bench, *steps):
    """A string is text to wait for, a list is keys to press, and a function is called."""

    async def play():
        app = AgentsView(Board(bench.store), Steering(Repository.open(bench.folder), bench.workspace, True))
        async with app.run_test(size=(100, 24)) as pilot, asyncio.timeout(60):
            for step in steps:
                if isinstance(step, list):
                    await pilot.press(*step)
                elif callable(step):
                    await asyncio.to_thread(step)
                while isinstance(step, str) and step not in shown(app):
                    await pilot.pause(0.02)

    asyncio.run(play())


def shown(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def append(store, run, first, *events):
    with store.path(run).open("ab") as log:
        for seq, event in enumerate(events, first):
            log.write(encode(msgspec.structs.replace(event, seq=seq, time=datetime.now(UTC).isoformat())))


def test_an_agent_is_approved_opened_messaged_and_stopped(bench, model):
    asks = code("await request_approval('touch granted', 'Why not.')")
    model.script(asks, "첫 답 [b]x[/b]", code("await request_approval('ls', 'Again.')"))
    run = bench.start("한국어 작업", linger=60, approvals="wait")
    drive(
        bench,
        *("? asking", ["a"], "Why not.", ["y"], "✓ done", ["enter"], "첫 답 [b]x[/b]"),
        *(["m"], "Message to “한국어 작업”", ["s", "q", "enter"], "Again.", ["escape"], "? asking"),
        *(["s"], "Stop “한국어 작업”?", ["y"], "■ stopped"),
    )
    assert (bench.workspace / "granted").exists()
    assert model.requests[2].last == "sq"
    assert wait_for(lambda: not pending_approvals(bench.store))
    assert bench.wait(run).status == "stopped"


def test_of_a_thousand_agents_only_the_log_that_grew_is_read_again(bench, model, monkeypatch):
    model.script("Done.")
    root = bench.run("Fan out").run
    start, done = bench.store.start(root), ev.StatusChanged(status="done", usage=Usage(10, 5))
    children = [f"r-{number:016x}" for number in range(1000)]
    for number, run in enumerate(children):
        bench.store.make(run)
        first = msgspec.structs.replace(start, run=run, parent=root, name=f"part-{number}", system_prompt=())
        append(bench.store, run, 1, first, ev.Reply(model="scripted", usage=Usage(10, 5)), done)
    bench.store.make("r-damaged")
    bench.store.path("r-damaged").write_text("not a log\n")
    read, scan = [], boards.scan
    monkeypatch.setattr(boards, "scan", lambda path, offset: read.append(path) or scan(path, offset))

    def fail():
        append(bench.store, children[-1], 4, ev.StatusChanged(status="failed", reason="No luck."))

    drive(
        bench,
        *("1,001 agents", "▸ (1,000)", ["right", "end"], "└ part-999", fail, "No luck."),
        *(["slash", *"part-500", "enter"], "└ part-500"),
    )
    assert read == [bench.store.path(children[-1])]


def test_json_and_a_pipe_print_the_tree_once(bench, model):
    model.script(
        code("finish(await (await rlm('Count.', name='counter')).result())"), "## Rows\n\n**Three**."
    )
    result = bench.run("Delegate.")
    root, child = harness("agents", "--json", "-H", bench.folder).json
    assert (child["parent"], child["status"], child["activity"]) == (result.run, "done", "Rows Three.")
    assert root["usage"]["input_tokens"] == result.usage.input_tokens
    assert "└ counter: Count." in harness("agents", "-H", bench.folder).stdout
