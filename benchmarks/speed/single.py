"""Measures of one agent: starting, turns, replay, an edit, and the first request."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.lab import HARNESS, Lab, Row, token_counter
from benchmarks.speed.server import cell
from harness.edits.edit import Draft, cite_run
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.entries import trees
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.service.client import shut_down
from harness.trajectory.store import Store

LITELLM = ("--model", "litellm")


def start(lab: Lab) -> Iterator[Row]:
    def keyed(provider: str) -> float:
        shut_down()
        return lab.cells("ours", 1, key=provider)[1]

    def again() -> float:
        lab.cells("ours", 1)  # The daemon's spare kernel is for a run like the last one.
        return lab.cells("ours", 1)[1]

    smol, cold, anthropic, openai, warm = lab.medians(
        lambda: lab.cells("smolagents", 1)[1],
        lambda: lab.cells("ours", 1, "--no-daemon")[1],
        lambda: keyed("anthropic"),
        lambda: keyed("openai"),
        again,
    )
    mini, cold_litellm, warm_litellm = lab.medians(
        lambda: lab.cells("mini", 1)[1],
        lambda: lab.cells("ours", 1, "--no-daemon", *LITELLM)[1],
        lambda: lab.cells("ours", 1, *LITELLM)[1],
        repeats=max(lab.repeats - 2, 1),  # A round takes 13 seconds.
    )
    yield Row("First cell's result, cold, direct", cold, smol, "s", "smolagents", 1)
    yield Row("The same, daemon stopped, Anthropic key", anthropic, smol, "s", "smolagents", 1)
    yield Row("The same, daemon stopped, OpenAI key", openai, smol, "s", "smolagents", 1)
    yield Row("The same, cold, litellm", cold_litellm, mini, "s", "mini-swe-agent", 1.15)
    yield Row("The same, daemon warm, direct", warm, smol, "s", "smolagents, cold", 0.3)
    yield Row("The same, daemon warm, litellm", warm_litellm, smol, "s", "smolagents, cold", 0.3)


def layers(lab: Lab) -> Iterator[Row]:
    """Each layer is the starter and 100 memories. The single one has all 300."""

    def with_memories(name: str, numbers: range) -> Path:
        folder = lab.new_harness(name)
        (folder / "memories").mkdir()
        for number in numbers:
            (folder / f"memories/m{number}.md").write_text(f"Shelf {number} holds part {number * 7}.\n")
        lab.do("git", "-C", folder, "add", ".")
        lab.do("git", "-C", folder, "commit", "-qm", "Remember")
        return folder

    def first_cell(*flags: object) -> float:
        for _ in range(2):  # The daemon's spare kernel is for a run like the last one.
            script = lab.server.script(lambda turn: "Done." if turn else cell("print(0)"))
            lab.settle()
            began = time.monotonic()
            lab.do(HARNESS, "run", f"Work. {script.mark}", *flags)
        return script.times[1] - began

    for name in ("one", "three"):
        lab.do("git", "init", "-q", lab.root / name)
    alone = with_memories("one/.harness", range(300))
    project = with_memories("three/.harness", range(100))
    with_memories("home/personal", range(100, 200))
    lab.do(HARNESS, "use", with_memories("team", range(200, 300)))
    three, one = lab.medians(
        lambda: first_cell("-C", project.parent), lambda: first_cell("-C", alone.parent, "-H", alone)
    )
    lab.do(HARNESS, "use", "--personal")
    yield Row("Warm start: three layers", three, one, "s", "one layer", 1.2)


def turns(lab: Lab) -> Iterator[Row]:
    def each(agent: str, *flags: str, key: str = "") -> float:
        times = lab.cells(agent, 201, *flags, key=key)
        return (times[201] - times[1]) / 200 * 1000

    mini, direct, anthropic, openai, litellm = lab.medians(
        lambda: each("mini"),
        lambda: each("ours"),
        lambda: each("ours", key="anthropic"),
        lambda: each("ours", key="openai"),
        lambda: each("ours", *LITELLM),
        repeats=3,
    )
    smol = each("smolagents")  # Once is enough to see which of the two is faster.
    faster = "smolagents" if smol < mini else "mini-swe-agent"
    yield Row("A turn, over 200, direct", direct, min(smol, mini), "ms", faster, 0.4)
    yield Row("The same, Anthropic key", anthropic, mini, "ms", "mini-swe-agent", 0.4)
    yield Row("The same, OpenAI key", openai, mini, "ms", "mini-swe-agent", 0.4)
    yield Row("The same, litellm", litellm, mini, "ms", "mini-swe-agent", 1)
    runs = [lab.cells("ours", 2000, "--model", "narrow", "--max-tokens", 10**9) for _ in range(3)]
    early, late = (sorted((t[at + 100] - t[at]) * 10 for t in runs)[1] for at in (1, 1900))
    yield Row("Turns 1,900 to 2,000, compacted", late, early, "ms", "its first hundred", 1.5)


def help_(lab: Lab) -> Iterator[Row]:
    ours, bare = lab.medians(
        lambda: lab.seconds(HARNESS, "--help"),
        lambda: lab.seconds(sys.executable, "-c", "import click"),
        repeats=30,
    )
    yield Row("`harness --help`", ours * 1000, bare * 1000, "ms", "`import click`", 1.5)


def replay(lab: Lab) -> Iterator[Row]:
    lab.cells("ours", 200)
    ours, bare = lab.medians(
        lambda: lab.seconds(HARNESS, "replay", "last", "-H", lab.harness), lambda: lab.bare_kernel(200)
    )
    yield Row("Replay of 200 turns", ours, bare, "s", "its cells on a bare ipykernel", 1.5)


def edit(lab: Lab) -> Iterator[Row]:
    folder = lab.new_harness("edited")
    lab.cells("ours", 3, harness=folder)
    repository = Repository.open(folder)
    store, compiled = Store(repository.runs), compile_tree(repository, trees.snapshot(repository))
    run = store.resolve("last")

    def ours() -> float:
        word, began = os.urandom(6).hex(), time.monotonic()
        draft = Draft(
            "create", "memory", f"m{word}", body=f"Remember {word}.", description=word, reason="A test."
        )
        make_edit(Author(repository, compiled), draft, cite_run(store, run))
        return time.monotonic() - began

    def bare() -> float:
        (folder / "note").write_text(os.urandom(6).hex())
        lab.do("git", "-C", folder, "add", "note")
        return lab.seconds("git", "-C", folder, "commit", "-qm", "Note")

    lab.settle()
    mine, theirs = lab.medians(ours, bare, repeats=20)
    yield Row("One self-edit", mine * 1000, theirs * 1000, "ms", "`git commit`", 6)


def prompt(lab: Lab) -> Iterator[Row]:
    texts = []
    for workspace in (lab.project, lab.root):
        script = lab.server.script(lambda _: "Done.")
        lab.ours(script, "-C", workspace)
        body = json.loads(script.first)
        texts.append("\n".join([json.dumps(body["tools"]), *(str(m["content"]) for m in body["messages"])]))
    count = token_counter()
    whole, shared = count(texts[0]), count(os.path.commonprefix(texts))  # noqa: RUF071
    yield Row("First request, starter harness", whole, 1300, "tokens", "the target", 1)
    yield Row("Of that, not shared between runs", whole - shared, whole, "tokens", "the whole", 0.1)
