"""Beside Claude Code and Codex. All three, and the scripted model, run in a namespace with no network."""

import asyncio
import itertools
import json
import os
import shutil
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed.lab import Lab, Row, memory_of, token_counter
from benchmarks.speed.server import Script, call, cell
from harness.service.client import shut_down

TURNS = 40


@dataclass(frozen=True)
class Agent:
    name: str
    shell: Callable[[str], dict[str, Any]]  # its call of a shell command
    work: Callable[[Script], float]  # runs the script's task, and returns when the command began


def beside_agents(lab: Lab) -> Iterator[Row]:
    if not shutil.which("bwrap"):
        print("Claude Code and Codex are left out: their namespace needs bubblewrap.", file=sys.stderr)
        return
    shut_down()
    alone = ("bwrap", "--unshare-net", "--dev-bind", "/", "/", "--chdir", Path(__file__).parents[2])
    inside = (sys.executable, "-m", "benchmarks.speed.agents", lab.root / "agents", lab.agents, lab.repeats)
    yield from (Row(**json.loads(line)) for line in lab.do(*alone, *inside).splitlines())


def _peer(lab: Lab, variables: dict[str, str], *command: object) -> Callable[[Script], float]:
    """With a home of its own and none of the caller's variables."""
    home, scratch = lab.root / "user", lab.root / "scratch"
    for folder in (home, scratch):
        folder.mkdir(exist_ok=True)
    environ = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(scratch), **variables}

    def work(script: Script) -> float:
        lab.settle()
        began = time.monotonic()
        lab.do(*command, f"Work. {script.mark}", environ=environ)
        return began

    return work


def _agents(lab: Lab) -> tuple[Agent, Agent, Agent]:
    quiet = {**lab.key("anthropic"), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    claude = (lab.agents / "claude", "--allowedTools", "Bash", "--model", "claude-opus-5", "-p")
    provider = f'model_providers.bench={{name="bench",base_url="{lab.server.url}",wire_api="responses"}}'
    codex = (lab.agents / "codex", "exec", "-s", "workspace-write", "-m", "gpt-5.6")
    return (
        Agent("ours", lambda line: cell(f"!{line}"), lambda script: lab.ours(script, key="anthropic")),
        Agent("Claude Code", lambda line: call("Bash", command=line), _peer(lab, quiet, *claude)),
        Agent(
            "Codex",
            lambda line: call("exec_command", cmd=line),
            _peer(lab, {}, *codex, "-c", "model_provider=bench", "-c", provider),
        ),
    )


def _commands(lab: Lab, agent: Agent, turns: int, end: Callable[[], Any] = lambda: "Done.") -> Script:
    """A run of shell commands. Its times count from the start of the command."""
    script = lab.server.script(lambda turn: agent.shell(f"expr {turn} + 7654321") if turn < turns else end())
    began = agent.work(script)
    assert len(script.times) == turns + 1, f"{agent.name} made {len(script.times)} requests"
    assert str(7654320 + turns).encode() in script.last, f"{agent.name} ran no command"
    script.times = [moment - began for moment in script.times]
    return script


def _rows(lab: Lab) -> Iterator[Row]:
    ours, *peers = agents = _agents(lab)

    def rows(measure: str, mine: float, theirs: list[float], unit: str, target: float) -> Iterator[Row]:
        for peer, figure in zip(peers, theirs, strict=True):
            yield Row(measure, mine, figure, unit, peer.name, target)

    def first(agent: Agent) -> float:
        return _commands(lab, agent, 1).times[1]

    def first_cold() -> float:
        shut_down()
        return first(ours)

    def turn(agent: Agent) -> float:
        times = _commands(lab, agent, TURNS + 1).times
        return statistics.mean(b - a for a, b in itertools.pairwise(times[1:])) * 1000

    cold, warm, *theirs = lab.medians(first_cold, *(lambda agent=agent: first(agent) for agent in agents))
    yield from rows("First command's result, daemon stopped", cold, theirs, "s", 2)
    yield from rows("The same, daemon warm", warm, theirs, "s", 0.5)
    mine, *theirs = lab.medians(*(lambda agent=agent: turn(agent) for agent in agents), repeats=3)
    yield from rows(f"A turn with a shell command, over {TURNS}", mine, theirs, "ms", 0.5)

    taken: list[float] = []

    async def measured(agent: Agent) -> str:
        await asyncio.to_thread(lab.settle)
        commands = psutil.Process().children()
        taken.append(sum(map(memory_of, commands)) + (lab.memory() if agent is ours else 0))
        return "Done."

    scripts = []
    for agent in agents:
        shut_down()
        scripts.append(_commands(lab, agent, 5, lambda agent=agent: measured(agent)))
    yield from rows("Memory (PSS) of all its processes, after 5 turns", taken[0], taken[1:], "MB", 1)
    count = token_counter()
    mine, *theirs = (count(_text(json.loads(script.first))) for script in scripts)
    yield from rows("First request", mine, theirs, "tokens", 1)


def _text(body: dict[str, Any]) -> str:
    """What the model reads: the tools as JSON, and the words of the rest."""

    def words(value: Any) -> str:
        if isinstance(value, dict):
            return words(value.get("text") or value.get("content") or "")
        return "\n".join(map(words, value)) if isinstance(value, list) else value

    said = [body.get(key, "") for key in ("system", "instructions", "messages", "input")]
    return f"{json.dumps(body['tools'])}\n{words(said)}"


def main(root: str, agents: str, repeats: str) -> None:
    if {name for _, name in socket.if_nameindex()} != {"lo"}:
        raise SystemExit("This runs only in a namespace with no network. Use `make bench ARGS=agents`.")
    Path(root).mkdir()
    lab = Lab(Path(root), Path(sys.executable), int(repeats), Path(agents))
    try:
        for row in _rows(lab):
            print(json.dumps(asdict(row)))
    finally:
        shut_down()


if __name__ == "__main__":
    main(*sys.argv[1:])
