"""Measures of many: children, and a harness with a long past."""

import asyncio
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.lab import HARNESS, Lab, Row
from benchmarks.speed.server import Script, cell
from harness.service.client import shut_down

PAST = 10_000


def _spawn(child: Script, number: int, then: str = "") -> dict[str, object]:
    tasks = f"['Work. @' '@{child.key}:%d@' '@' % n for n in range({number})]"
    return cell(f"assert await rlm.map({tasks}) == [1] * {number}\n{then}")


def _tree(lab: Lab, number: int, code: str) -> float:
    """Seconds from the cell that starts the children to the end of the command."""
    child = lab.server.script(lambda _: cell(code))
    steps = [cell("1"), _spawn(child, number, "finish(1)")]
    root = lab.server.script(lambda turn: steps[turn] if turn < 2 else cell("finish(1)"))
    lab.ours(root, "-q")
    assert len(child.times) == number
    return time.monotonic() - root.times[1]


def children(lab: Lab) -> Iterator[Row]:
    ours, bare = lab.medians(lambda: _tree(lab, 32, "finish(1)"), lambda: lab.bare_kernel(1))
    yield Row("32 children, one cell each", ours, bare, "s", "one bare ipykernel's start", 7)


def sandbox(lab: Lab) -> Iterator[Row]:
    def fork(profile: str) -> float:
        child = lab.server.script(lambda turn: cell("finish(1)" if turn else "1"))
        steps = [cell("1"), _spawn(child, 1, "finish(1)")]
        lab.ours(lab.server.script(lambda turn: steps[turn]), "-q", "--sandbox", profile)
        return (child.times[1] - child.times[0]) * 1000

    inside, outside = lab.medians(lambda: fork("workspace"), lambda: fork("off"), repeats=15)
    yield Row("A child's kernel and first cell", inside, outside, "ms", "no sandbox", 1.2)


def memory(lab: Lab) -> Iterator[Row]:
    taken: dict[str, float] = {}
    everyone = asyncio.Barrier(32)

    async def measured(name: str, reply: object) -> object:
        await asyncio.to_thread(lab.settle)
        taken[name] = await asyncio.to_thread(lab.memory)
        return reply

    async def hold() -> object:
        if await everyone.wait() == 0:
            await measured("live", None)
        await everyone.wait()
        return cell("finish(1)")

    live = lab.server.script(lambda turn: hold() if turn else cell("x = 1"))
    parked = lab.server.script(lambda _: cell("x = 1; finish(1)"))
    steps = [
        lambda: cell("1"),
        lambda: measured("alone", _spawn(live, 32)),
        lambda: measured("before", _spawn(parked, 200)),
        lambda: measured("parked", "Done."),
    ]
    lab.ours(lab.server.script(lambda turn: steps[turn]()), "-q")
    yield Row(
        "Memory (PSS) of a live child", (taken["live"] - taken["alone"]) / 32, 18, "MB", "the target", 1
    )
    yield Row("Of a parked child", (taken["parked"] - taken["before"]) / 200, 0.5, "MB", "the target", 1)


def thousand(lab: Lab) -> Iterator[Row]:
    code, peak, done = "await agent_message.send('Hello.'); finish(1)", [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(2):
            peak[0] = max(peak[0], lab.memory())

    (hundred,) = lab.medians(lambda: _tree(lab, 100, code), repeats=3)
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        whole = _tree(lab, 1000, code)
    finally:
        done.set()
        sampler.join()
    yield Row("1,000 agents: a cell and a message", whole, hundred, "s", "100 agents", 12)
    yield Row("Their peak memory", peak[0], 2000, "MB", "the target", 1)


def past(lab: Lab) -> Iterator[Row]:
    small, large = lab.new_harness("small"), lab.new_harness("large")
    for folder in (small, large):
        lab.cells("ours", 1, harness=folder)
    shut_down()
    _age(lab, large)

    def warm(folder: Path) -> float:
        lab.cells("ours", 1, harness=folder)  # The daemon keeps a spare for the harness that it used last.
        return lab.cells("ours", 1, harness=folder)[1]

    old, new = lab.medians(lambda: warm(large), lambda: warm(small))
    yield Row("Warm start: 10,000 entries, commits, runs", old, new, "s", "a new harness", 2)
    for command in ("log", "runs", "review"):
        lab.settle()
        old, new = lab.medians(
            *(lambda f=f, c=command: lab.seconds(HARNESS, c, "-H", f) for f in (large, small))
        )
        yield Row(f"`{command}` likewise", old, new, "s", "a new harness", 2)


def _age(lab: Lab, folder: Path) -> None:
    """One commit for each memory, and copies of the one real run."""
    branch = lab.do("git", "-C", folder, "symbolic-ref", "HEAD").strip()
    stream = []
    for number in range(PAST):
        text = f"---\ndescription: Service {number} is slow\n---\nRestart w{number} for t{number % 97}.\n"
        stream += [f"commit {branch}\ncommitter Bench <bench@localhost> {number} +0000\ndata 4\nNote\n"]
        stream += [f"from {branch}^0\n"] if number == 0 else []
        stream += [f"M 100644 inline memories/note-{number}.md\ndata {len(text)}\n{text}\n"]
    lab.do("git", "-C", folder, "fast-import", "--quiet", stdin="".join(stream).encode())
    lab.do("git", "-C", folder, "reset", "-q", "--hard")
    copy_the_run(folder, PAST)


def copy_the_run(folder: Path, copies: int) -> None:
    (original,) = (folder / "runs").glob("r-*/trajectory.jsonl")
    log = original.read_text()
    for number in range(copies):
        run = folder / "runs" / f"r-{number:016x}"
        run.mkdir()
        (run / original.name).write_text(log.replace(original.parent.name, run.name))
