"""`make demo`: a run fails, the lesson becomes a commit, the next run succeeds, and Git undoes it.

The model's replies come from demo-replies.jsonl. Which one plays depends on the prompt, so the second
run succeeds only because the lesson is in it. The kernel, the sandbox and the commits are real.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from harness.kernel.sandbox import availability

TASK = "What is the sum of the amount column in orders.csv? Write it to total.txt."
RUN = ("harness", "run", TASK, "--until", "python3 check.py", "--protect", "check.py")
FILES = {
    "orders.csv": "id;customer;amount\n1;north;1200\n2;south;845\n3;east;2310\n",
    "check.py": (
        "import os, sys\n"
        "total = open('total.txt').read().strip() if os.path.exists('total.txt') else 'missing'\n"
        "sys.exit(0 if total == '4355' else f'total.txt is {total}')\n"
    ),
    ".gitignore": "total.txt\n",
}
AUTHOR = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Demo"), ("EMAIL", "demo@localhost"))
}


class Demo:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="harness-demo-")).resolve()
        self.bin = Path(sys.executable).parent
        inherited = {key: value for key, value in os.environ.items() if key != "HARNESS_DIR"}
        self.environ = {**inherited, **AUTHOR, "GIT_PAGER": "cat", "HARNESS_NO_DAEMON": "1"}
        self.environ |= {"GIT_CONFIG_GLOBAL": os.devnull}  # Signing and hooks have no place in a demo.
        if availability():  # Every cell here is a recorded one, which ships with this file.
            self.environ["HARNESS_SANDBOX"] = "off"

    def step(self, title: str) -> None:
        click.secho(f"\n{title}", bold=True)

    def do(self, *command: str, expect: int = 0, shown: bool = True) -> None:
        if shown:
            click.secho(f"$ {shlex.join(command)}", fg="green")
        program = str(self.bin / "harness") if command[0] == "harness" else command[0]
        done = subprocess.run(
            [program, *command[1:]],
            cwd=self.folder,
            env=self.environ,
            stdin=subprocess.DEVNULL,
            capture_output=not shown,
            check=False,
        )
        if done.returncode != expect:
            sys.exit(f"{shlex.join(command)} exited {done.returncode}, not {expect}. {done.stderr or ''}")

    def set_up(self) -> None:
        for name, text in FILES.items():
            (self.folder / name).write_text(text)
        replies = shutil.copy(Path(__file__).with_name("demo-replies.jsonl"), self.folder)
        self.do("git", "init", "-q", "-b", "main", shown=False)
        self.do("harness", "init", shown=False)
        with (self.folder / ".harness/harness.yaml").open("a") as config:
            config.write(f"\nmodel: recorded/{replies}\n")
        self.do("git", "add", ".", shown=False)
        self.do("git", "commit", "-qm", "Add the orders and their check", shown=False)

    def play(self) -> None:
        click.secho("The model's replies are a bundled recording. Everything else is real.", fg="yellow")
        self.set_up()
        self.step("1. The first run fails: it reads the file as if it had commas.")
        self.do(*RUN, expect=1)
        self.step("2. Refine reads the trajectory, and commits a lesson on a branch of its own.")
        self.do("harness", "refine")
        self.step("3. You accept it. It is an ordinary commit, which cites its evidence.")
        self.do("harness", "accept", "--all")
        self.do("git", "show", "--stat", "--format=%h %B")
        self.step("4. The next run has the lesson, and succeeds.")
        self.do(*RUN)
        self.step("5. Git undoes it, and the run fails again.")
        (self.folder / "total.txt").unlink()
        self.do("git", "revert", "--no-edit", "HEAD")
        self.do(*RUN, "--quiet", expect=1)
        self.do("harness", "log")
        self.step("The repository is kept. Try:")
        click.echo(f'  cd {shlex.quote(str(self.folder))} && export PATH="{self.bin}:$PATH"')
        for command in ("git log --stat", "harness runs", "harness show last", "harness replay last"):
            click.echo(f"  {command}")


if __name__ == "__main__":
    Demo().play()
