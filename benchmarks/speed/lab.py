"""The scratch set-up that every measure uses: the starter harness, a project and the peers."""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.speed.server import Script, Server, call, cell
from harness.service.client import greet

HARNESS = str(Path(sys.executable).with_name("harness"))
PEER = str(Path(__file__).with_name("peer.py"))
KEYED = {"anthropic": "anthropic/claude-opus-5", "openai": "openai/gpt-5.6"}


@dataclass(frozen=True)
class Row:
    measure: str
    ours: float
    peer: float
    unit: str
    against: str
    target: float  # the most that ours / peer may be

    @property
    def ratio(self) -> float:
        return self.ours / self.peer


class Lab:
    def __init__(self, root: Path, peers: Path, repeats: int, agents: Path = Path()) -> None:
        self.root, self.peers, self.repeats, self.agents = root, peers, repeats, agents
        self.server = Server()
        for name in [name for name in os.environ if name.startswith("HARNESS_")]:
            del os.environ[name]
        (root / "gitconfig").write_text("[user]\nname = Bench\nemail = bench@localhost\n[gc]\nauto = 0\n")
        os.environ.update(HARNESS_HOME=str(root / "home"), GIT_CONFIG_GLOBAL=str(root / "gitconfig"))
        os.environ.update(HARNESS_LOCAL_SERVERS="", HARNESS_SEMANTIC="0", HF_HUB_OFFLINE="1")
        os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MSWEA_GLOBAL_CONFIG_DIR=str(root / "mini"))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        self.project = root / "project"
        self.project.mkdir()
        self.do("git", "init", "-q")
        self.do("git", "commit", "-q", "--allow-empty", "-m", "Begin")
        self.harness = self.new_harness("harness")

    def new_harness(self, name: str) -> Path:
        folder = self.root / name
        self.do(HARNESS, "init", folder)
        model = {"name": "openai/scripted", "base_url": self.server.url, "context_window": 200_000}
        models = {"direct": model, "litellm": {**model, "via": "litellm"}}
        models["narrow"] = {**model, "context_window": 16_000}
        with (folder / "harness.yaml").open("a") as config:
            config.write(f"\nmodel: direct\nmodels: {json.dumps(models)}\n")
        self.do("git", "-C", folder, "commit", "-qam", "Use the scripted model")
        return folder

    def key(self, provider: str) -> dict[str, str]:
        """The variables of a user with a key, whose provider is the scripted server."""
        url = self.server.url.removesuffix("/v1") if provider == "anthropic" else self.server.url
        return {f"{provider.upper()}_API_KEY": "sk-scripted-0123456789", f"{provider.upper()}_BASE_URL": url}

    def do(self, *command: object, stdin: bytes = b"", environ: Mapping[str, str] | None = None) -> str:
        done = subprocess.run(
            [*map(str, command)], cwd=self.project, input=stdin, env=environ, capture_output=True
        )
        if done.returncode:
            raise SystemExit(
                f"{command} failed:\n{done.stdout[-2000:].decode()}{done.stderr[-2000:].decode()}"
            )
        return done.stdout.decode()

    def seconds(self, *command: object) -> float:
        began = time.monotonic()
        self.do(*command)
        return time.monotonic() - began

    def medians(self, *measures: Callable[[], float], repeats: int = 0) -> list[float]:
        """Taken in turn, so that a busy moment hits all alike. The first round only fills caches."""
        rounds = [[measure() for measure in measures] for _ in range((repeats or self.repeats) + 1)]
        return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]

    def ours(self, script: Script, *flags: object, harness: Path | None = None, key: str = "") -> float:
        """Run the script's task with our defaults. Returns when the command began."""
        flags += ("--model", KEYED[key]) if key else ()
        environ = {**os.environ, **self.key(key)} if key else None
        self.settle()
        began = time.monotonic()
        self.do(
            HARNESS, "run", f"Work. {script.mark}", "-H", harness or self.harness, *flags, environ=environ
        )
        return began

    def cells(
        self, agent: str, turns: int, *flags: object, harness: Path | None = None, key: str = ""
    ) -> list[float]:
        """When each request came, from the command's start, in a run of `turns` one-line cells."""
        step, last = {
            "ours": (lambda n: cell(f"print({n})"), "Done."),
            "smolagents": (lambda n: f"<code>\nprint({n})\n</code>", "<code>\nfinal_answer(1)\n</code>"),
            "mini": (
                lambda n: call("bash", command=f"echo {n}"),
                call("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
            ),
        }[agent]
        script = self.server.script(lambda turn: step(turn) if turn < turns else last)
        if agent == "ours":
            began = self.ours(script, *flags, harness=harness, key=key)
        else:
            self.settle()
            began = time.monotonic()
            self.do(self.peers, PEER, agent, self.server.url, f"Work. {script.mark}")
        assert len(script.times) == turns + 1, f"{agent} made {len(script.times)} requests"
        return [moment - began for moment in script.times]

    def bare_kernel(self, cells: int) -> float:
        self.settle()
        return float(self.do(self.peers, PEER, "kernel", cells))

    def settle(self) -> None:
        """Wait for the daemon to finish tidying up and warming its spare, as it would between commands."""
        deadline = time.monotonic() + 10
        while psutil.cpu_percent(0.15) > 15 and time.monotonic() < deadline:
            pass

    def memory(self) -> float:
        return memory_of(psutil.Process(greet()["pid"]))


def memory_of(top: psutil.Process) -> float:
    """The PSS of a process and all under it, in MB."""
    total = 0
    for process in (top, *top.children(recursive=True)):
        try:
            found = process.memory_full_info()
        except psutil.Error:
            continue  # It has just ended.
        total += getattr(found, "pss", found.uss)
    return total / 1e6


def token_counter() -> Callable[[str], int]:
    """In cl100k_base, whose table litellm ships."""
    litellm = Path(str(importlib.util.find_spec("litellm").origin)).parent  # type: ignore[union-attr]
    os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm / "litellm_core_utils" / "tokenizers")
    import tiktoken

    encode = tiktoken.get_encoding("cl100k_base").encode
    return lambda text: len(encode(text))
