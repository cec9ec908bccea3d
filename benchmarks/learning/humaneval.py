"""HumanEval as cases, made at run time from the `human-eval` package. A seed chooses the train cases."""

import json
import random

from harness.base.errors import UsageError

TRAIN, TURNS = 20, 4
_TASK = "Complete this Python function. Answer with its whole source code, as a string.\n\n"
# The answer runs in a process of its own, and exiting early there does not count as passing.
_CHECK = """\
import json, os, re, subprocess, sys

case = json.load(open("expected.json"))
answer = open(os.environ["HARNESS_ANSWER_FILE"]).read()
source = "\\n".join(re.findall(r"```(?:python)?\\n(.*?)```", answer, re.DOTALL)) or answer
parts = [case["prompt"], source, case["test"], f"check({case['entry_point']})", "print('all passed')"]
open("attempt.py", "w").write("\\n".join(parts))
try:
    done = subprocess.run([sys.executable, "-I", "attempt.py"], capture_output=True, text=True, timeout=20)
except subprocess.TimeoutExpired:
    sys.exit("The tests took more than 20 seconds.")
if not done.stdout.endswith("all passed\\n"):
    sys.exit(done.stderr[-400:] or "The tests did not run to their end.")
"""


def files(seed: int) -> dict[str, str]:
    """By path from `evals/`."""
    try:
        from human_eval.data import read_problems
    except ImportError as error:
        raise UsageError("This suite needs its data: pip install human-eval") from error
    problems = list(read_problems().values())
    random.Random(seed).shuffle(problems)
    made = {"hidden/check.py": _CHECK}
    for number, problem in enumerate(problems):
        name = f"{number:03}-{problem['task_id'].replace('/', '-').lower()}"
        expected = {key: problem[key] for key in ("prompt", "test", "entry_point")}
        made[f"hidden/{name}/expected.json"] = json.dumps(expected)
        made[f"{name}.yaml"] = json.dumps(
            {
                "task": _TASK + problem["prompt"].strip(),
                "hidden": ["hidden/check.py", f"hidden/{name}"],
                "check": {"command": "python3 -I check.py"},
                "limits": {"turns": TURNS},
                "split": "train" if number < TRAIN else "holdout",
            },
            indent=1,
            ensure_ascii=False,
        )
    return made
