"""Small bug fixes: a short HumanEval solution with one seeded fault, beside a test that fails.

The test in the workspace has three of the problem's assertions. The grader has them all.
"""

import ast
import json
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

TRAIN, HOLDOUT = 12, 20
_LONGEST = 8  # lines of a solution
_FAULTS = [
    *((f" {a} ", f" {b} ") for a, b in [("+", "-"), ("-", "+"), ("*", "+"), ("%", "//"), ("+=", "-=")]),
    *((f" {a} ", f" {b} ") for a, b in [("<", ">"), (">", "<"), ("<=", "<"), (">=", ">"), ("==", "!=")]),
    *[
        (" != ", " == "),
        (" and ", " or "),
        (" or ", " and "),
        (" not ", " "),
        ("max(", "min("),
        ("min(", "max("),
    ],
    *[
        ("True", "False"),
        ("False", "True"),
        ("lower()", "upper()"),
        (" + 1", ""),
        (" - 1", ""),
        ("= 0", "= 1"),
    ],
]


def _outcome(program: str) -> str:
    """Exiting early does not count as passing."""
    command = [sys.executable, "-I", "-c", f"{program}\nprint('all passed')"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=5, check=False)
    except subprocess.TimeoutExpired:
        return "timed out"
    return "passed" if done.stdout.endswith("all passed\n") else "failed"


def _faulty(solution: str, rng: random.Random) -> Iterator[str]:
    places = [(found, new) for old, new in _FAULTS for found in re.finditer(re.escape(old), solution)]
    for found, new in rng.sample(places, len(places)):
        yield solution[: found.start()] + new + solution[found.end() :]


def _assertions(problem: dict[str, str]) -> list[str]:
    """Those that stand alone and are short."""
    lines = [ast.unparse(n.test) for n in ast.walk(ast.parse(problem["test"])) if isinstance(n, ast.Assert)]
    own = [line.replace("candidate", problem["entry_point"]) for line in lines if "candidate" in line]
    right = problem["prompt"] + problem["canonical_solution"]
    return [
        f"assert {line}" for line in own if len(line) < 90 and _outcome(f"{right}\nassert {line}") == "passed"
    ]


def _files(problem: dict[str, str], rng: random.Random) -> dict[str, str] | None:
    name, assertions = problem["entry_point"], _assertions(problem)
    for body in _faulty(problem["canonical_solution"], rng):
        source = (problem["prompt"] + body).lstrip("\n")
        failing = next((line for line in assertions if _outcome(f"{source}\n{line}") == "failed"), None)
        if failing and _outcome(_whole(problem, source)) == "failed":
            shown = [*[line for line in assertions if line != failing][:2], failing]
            test = "\n    ".join([f"from lib import {name}\n\n\ndef test_{name}():", *shown])
            return {"lib.py": source, "test_lib.py": f"{test}\n", "requirements.txt": "pytest\n"}
    return None


def _whole(problem: dict[str, str], source: str) -> str:
    return f"{source}\n{problem['test']}\ncheck({problem['entry_point']})"


def make(seed: int) -> None:
    from human_eval.data import read_problems

    rng, made = random.Random(seed), 0
    short = [
        p for p in read_problems().values() if len(p["canonical_solution"].strip().split("\n")) <= _LONGEST
    ]
    for problem in rng.sample(short, len(short)):
        if made < TRAIN + HOLDOUT and (files := _files(problem, rng)):
            right = problem["prompt"] + problem["canonical_solution"]
            case = {
                "name": f"{made:02}-{problem['task_id'].replace('/', '-').lower()}",
                "split": "train" if made < TRAIN else "holdout",
                "task": f"The test of {problem['entry_point']} in test_lib.py fails. Fix the bug.",
                "files": files,
                "expected": {key: problem[key] for key in ("test", "entry_point")},
                "solution": [f"open('lib.py', 'w').write({right!r})"],
            }
            print(json.dumps(case))
            made += 1


def grade() -> None:
    problem = json.loads(Path("expected.json").read_text())
    if (outcome := _outcome(_whole(problem, Path("lib.py").read_text()))) != "passed":
        sys.exit(f"The tests {outcome}.")
    print(1)


if __name__ == "__main__":
    make(int(sys.argv[2])) if sys.argv[1] == "make" else grade()
