"""`make run`: do $TASK in the current folder or, with none, answer a question about a generated log.

It uses a harness of its own, in the user's state folder, so that the checkout's is left alone.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.base import home

HARNESS = str(Path(sys.executable).with_name("harness"))
LINES = 200_000
QUESTION = 'How many lines of the log contain "ERROR"?'


def own_harness() -> Path:
    folder = home.folder() / "first-run"
    if not (folder / "harness.yaml").exists():
        subprocess.run([HARNESS, "init", folder], check=True, capture_output=True)
    print(f"Harness: {folder}", file=sys.stderr)
    return folder


def write_log(path: Path) -> int:
    """A different log each time. Returns how many of its lines are errors."""
    levels = random.choices(["INFO", "DEBUG", "WARN", "ERROR"], [70, 20, 7, 3], k=LINES)
    with path.open("w") as file:
        for number, level in enumerate(levels):
            clock = time.strftime("%H:%M:%S", time.gmtime(number // 3))
            service = random.choice(["api", "auth", "billing", "search"])
            file.write(f"{clock} {level} {service} request {number} took {random.randint(1, 900)} ms\n")
    return levels.count("ERROR")


def sample(flags: list[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="harness-sample-") as folder:
        log = Path(folder, "service.log")
        expected = write_log(log)
        print(f"Sample task, on a log of {LINES:,} lines: {QUESTION}", file=sys.stderr)
        command = [HARNESS, "run", QUESTION, "--context", str(log), "-C", folder, "--max-turns", "12", *flags]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout, end="", flush=True)
    if done.returncode:
        return done.returncode
    right = str(expected) in re.findall(r"\d+", done.stdout.replace(",", ""))
    print(f"{'Correct' if right else 'Wrong'}: the log was made with {expected} errors.", file=sys.stderr)
    return 0 if right else 1


def main() -> int:
    flags = ["-H", str(own_harness()), *sys.argv[1:]]
    if task := os.environ.get("TASK"):
        os.execv(HARNESS, [HARNESS, "run", *flags, "--", task])
    return sample(flags)


if __name__ == "__main__":
    sys.exit(main())
