"""The suites: what each needs installed, and how its problems become a harness's cases.

A script in `suites/` runs in an environment of its own, so that no suite is a dependency of the product.
`SCRIPT make SEED GAMES` prints a `Problem` to a line, and `SCRIPT grade` is the cases' hidden check.
"""

import json
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from harness.base.errors import HarnessError

SCRIPTS = Path(__file__).with_name("suites")
PLAYER = "player.jsonl"
_GAMES = 54  # of which a quarter are for training


@dataclass(frozen=True)
class Suite:
    script: str
    requirements: tuple[str, ...] = ()
    python: str = sys.executable
    turns: int = 4
    at_least: float = 1  # the score that passes
    game: bool = False  # it is played through `suites/play.py`
    direct: bool = False  # it has an arm in which the model is given the text itself


SUITES = {
    "reasoning-gym": Suite("reasoning.py", ("reasoning-gym==0.1.25",)),
    "long-context": Suite("long_context.py", turns=3, direct=True),
    "bugs": Suite("bugs.py", ("human-eval==1.0.3", "pytest"), turns=3),
    "textworld": Suite("text_world.py", ("textworld==1.8.0", "mcp>=2"), turns=30, game=True),
    "arc-agi-3": Suite("arc.py", ("arc-agi==0.9.9", "mcp>=2"), "3.12", turns=30, at_least=1e-9, game=True),
}


@dataclass(frozen=True)
class Problem:
    name: str
    split: str
    task: str
    solution: list[str]  # the cells that the scripted player runs
    expected: Any = None  # the grader finds it in expected.json
    context: str | None = None
    files: dict[str, str] = field(default_factory=dict)  # of the workspace


def install(suite: Suite, folder: Path) -> Path:
    """The Python of the suite's environment."""
    python, uv = folder / "bin" / "python", str(Path(sys.executable).with_name("uv"))
    if not (folder / "ready").exists():
        _run([uv, "venv", "-q", "--clear", "--python", suite.python, str(folder)])
        if suite.requirements:
            print(f"Installing {', '.join(suite.requirements)}.", file=sys.stderr)
            options = ["-q", "--python", str(python), "--compile-bytecode"]
            _run([uv, "pip", "install", *options, *suite.requirements])
        (folder / "ready").touch()
    return python


def write_cases(suite: Suite, folder: Path, harness: Path, seed: int, most: int | None) -> dict[str, Any]:
    """Fills `evals/`, and returns the settings that the cases need. The rest is kept in `folder`."""
    python, evals = install(suite, folder / "environment"), harness / "evals"
    grader = "play.py" if suite.game else suite.script
    hidden = {grader: (SCRIPTS / grader).read_text()} | ({"key": secrets.token_hex(32)} if suite.game else {})
    _write(evals / "hidden" / "all", hidden)
    replies = []
    for problem in _problems(suite, python, folder, seed, most):
        name = problem.name
        case = {
            "task": problem.task,
            "hidden": ["hidden/all", f"hidden/{name}"],
            # Unlike a command, a score also gives feedback to an attempt that ran out of turns.
            "check": {"score": f"{shlex.quote(str(python))} -I {grader} grade", "at_least": suite.at_least},
            "limits": {"turns": suite.turns},
            "split": problem.split,
        }
        files = {f"hidden/{name}/expected.json": json.dumps(problem.expected)}
        if problem.context is not None:
            case["context"] = f"contexts/{name}.txt"
            files[f"contexts/{name}.txt"] = problem.context
        if problem.files:
            case["workspace"] = f"fixtures/{name}"
            files |= {f"fixtures/{name}/{path}": text for path, text in problem.files.items()}
        _write(evals, {**files, f"{name}.yaml": json.dumps(case, indent=1, ensure_ascii=False)})
        replies.append((problem.task, problem.solution))
    write_player(folder, replies)
    settings: dict[str, Any] = {
        "sandbox": {"readable": [str(python.parents[1]), str(python.resolve().parents[1])]}
    }
    if suite.game:
        arguments = [
            str(SCRIPTS / "play.py"),
            "serve",
            suite.script,
            str(folder),
            str(evals / "hidden/all/key"),
        ]
        server = {"command": str(python), "args": arguments, "env": {"WORKSPACE": "${HARNESS_WORKSPACE}"}}
        settings["mcp"] = {"game": {**server, "default": "allow"}}
    return settings


def write_player(folder: Path, solutions: list[tuple[str, list[str]]]) -> None:
    """A recording that gives up until it has saved a note, and then knows every solution.

    So it goes through every step of the measurement. It is no model, and shows nothing about learning.
    """
    note = "Scripted note: play the solution."
    lines: list[dict[str, Any]] = [
        {"when": "You are the refiner", "turn": 0, "code": _SAVE.format(note=note)},
        {"when": "You are the refiner", "text": "Saved."},
        *({"when": [note, task], "turn": 0, "code": cells} for task, cells in solutions),
        {"text": "I stop here."},
    ]
    (folder / PLAYER).write_text("".join(json.dumps(line) + "\n" for line in lines))


_SAVE = """\
if not await harness.search("Scripted note"):
    await harness.create("prompt", "scripted-note", {note!r}, reason="A scripted player saves this.")
"""


def _problems(suite: Suite, python: Path, folder: Path, seed: int, most: int | None) -> Iterator[Problem]:
    command = [
        str(python),
        "-W",
        "ignore",
        str(SCRIPTS / suite.script),
        "make",
        str(seed),
        str(most or _GAMES),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as process:
        for line in process.stdout or ():
            yield msgspec.json.decode(line, type=Problem)
    if process.returncode:
        raise HarnessError(f"{suite.script} could not make its cases. Mend what it says, and try again.")


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _run(command: list[str]) -> None:
    if subprocess.run(command, check=False).returncode:
        raise HarnessError(f"`{shlex.join(command)}` failed. Mend what it says, and try again.")
