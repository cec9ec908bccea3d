"""Kill the daemon, kernels, clients, `accept`, `add` and `refine` at random. Nothing may be lost or doubled.

The model is scripted. The seed fixes the victims' kinds and the pauses, not the system's scheduling.

    python -m benchmarks.faults --kills 500
"""

import argparse
import collections
import contextlib
import fcntl
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from harness.base.errors import UsageError
from harness.edits.edit import Draft, cite_tool
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.entries import trees
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.service.client import await_recovery, greet, shut_down
from harness.trajectory.store import Store, open_families
from tests.support.scripted import ScriptedModel, code
from tests.support.shell import HARNESS, commit, git, wait_for, write

KINDS = ("daemon", "kernel", "client", "accept", "add", "refine")
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
QUIET = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
STEPS = {
    "root": [
        "await rlm('helper'); await rlm('helper')",
        "await harness.create('memory', 'm-{0}', '{0}', description='{0}', reason='To test recovery.')",
        "await agent_message.send('<{0}>', receiver_role='child')",
    ],
    "helper": ["await agent_message.send('<{0}>', receiver_role='parent')", "import time; time.sleep(0.2)"],
}


def reply(asked):
    if lesson := re.search(r"lesson-\w{32}", asked.task):
        save = f"await harness.create('memory', '{lesson[0]}', '{lesson[0]}', description='{lesson[0]}')"
        cut_short = re.search("outcome is unknown|Not run", asked.last)
        return code(save) if not asked.turn or cut_short else "Finished."
    steps, token = STEPS["helper" if "helper" in asked.task else "root"], uuid.uuid4().hex
    if asked.turn >= len(steps):
        return "Finished."
    trace = f"with open('cells', 'a') as f: f.write('{token}\\n')\n"
    return code(f"{trace}{steps[asked.turn].format(token)}\nprint('acknowledged {token}')")


@contextlib.contextmanager
def laboratory(settings=""):
    """A home, a harness, a project and a scripted model of its own, and a daemon that is ended afterwards."""
    saved, model = dict(os.environ), ScriptedModel()
    with tempfile.TemporaryDirectory(prefix="harness-lab-") as scratch:
        root = Path(scratch).resolve()
        os.environ.pop("HARNESS_NO_DAEMON", None)
        os.environ["HARNESS_HOME"] = str(root / "home")
        for who in ("AUTHOR", "COMMITTER"):
            os.environ.update({f"GIT_{who}_NAME": "Benchmark", f"GIT_{who}_EMAIL": "benchmark@example.com"})
        worker = json.dumps({"name": "openai/scripted", "base_url": model.url, "context_window": 32768})
        config = f"format: 1\nmodel: worker\nmodels:\n  worker: {worker}\n{settings}\n"
        commit(root / "harness", {"harness.yaml": config, "runs/.gitignore": "/r-*/\n"})
        commit(root / "project", {"README.md": "A project.\n"})
        try:
            yield root, model
        finally:
            shut_down()
            model.close()
            os.environ.clear()
            os.environ.update(saved)


class Storm:
    def __init__(self, root):
        self.root, self.store = root, Store(root / "harness" / "runs")
        self.clients, self.acknowledged, self.seen = {}, [], set()
        self.lessons, self.problems = [], []

    def start(self, *words):
        place = ["-H", self.root / "harness", "-C", self.root / "project", "--trust"]
        return subprocess.Popen([HARNESS, *words, *place], **QUIET)

    def command(self, *words, token=None):
        self.clients[self.start(*words)] = token

    def reap(self):
        for client in [client for client in self.clients if client.poll() is not None]:
            if (token := self.clients.pop(client)) and client.returncode == 0:
                self.acknowledged.append(token)
        return not self.clients

    def feed(self, chance):
        self.reap()
        roots = [root for _, root in open_families() if not self._is_refiner(root)]
        if len(roots) + sum(token is None for token in self.clients.values()) < 3:
            self.command("run", "root")
        if roots and len(self.clients) < 4 and chance < 0.3:
            token = uuid.uuid4().hex
            self.command("send", roots[0], f"<{token}>", token=token)

    def kill(self, kind, chance, pause):
        self.feed(chance.random())
        time.sleep(chance.uniform(0, 2 * pause))
        with contextlib.suppress(psutil.Error):
            if victims := self.victims(kind):
                chance.choice(victims).kill()
                return True
        return False

    def kill_refine(self, _, chance, pause):
        """Kill the daemon while a refiner works. The command must still end well, with its one lesson."""
        self.feed(chance.random())
        run = wait_for(lambda: next((s.run for s in self.store.starts() if self._is_subject(s)), None), 300)
        self.lessons.append(lesson := f"lesson-{uuid.uuid4().hex}")
        known = set(self.store.ids())
        client = self.start("refine", run, "--instructions", lesson)

        def begun():
            new = set(self.store.ids()) - known
            return client.poll() is not None or any(map(self._is_refiner, new))

        wait_for(begun, 300)
        time.sleep(chance.uniform(0, pause))
        hit = client.poll() is None and self.kill("daemon", chance, 0)
        if client.wait(600):
            self.problems.append(f"refine exited {client.returncode} for {lesson}")
        return hit

    def _is_refiner(self, run):
        with contextlib.suppress(UsageError):  # Its log has no first line yet.
            return self.store.start(run).purpose == "refine"

    def _is_subject(self, start):
        begun = start.purpose == "task" and not start.parent
        return begun and any(event.type == "reply" for event in self.store.events(start.run))

    def victims(self, kind):
        """Only its own clients, the daemon of its own home, and that daemon's descendants."""
        if kind == "client":
            return [psutil.Process(client.pid) for client in self.clients]
        if not (said := greet()):
            return []
        daemon = psutil.Process(said["pid"])
        below = daemon.children(recursive=True)
        self.seen.update([daemon, daemon.parent(), *below])
        return (
            [daemon]
            if kind == "daemon"
            else [p for p in below if "serve" in p.cmdline() and not p.children()]
        )


class Checkout:
    """A harness in which a person has staged work, and where commands that commit are killed."""

    def __init__(self, root):
        self.top, self.source, self.problems = root / "checkout", root / "source", []
        git(root, "init", "-q", "-b", "main", self.top)
        commit(self.top, {"harness.yaml": "format: 1\n", "mine.txt": "mine\n"})
        commit(self.source, {"harness.yaml": "format: 1\n"})

    def kill(self, kind, chance, _):
        """Signal the command or its group: at any time, or just as it takes the index lock or moves HEAD."""
        name = f"m-{uuid.uuid4().hex}"
        command = [HARNESS, kind, *self._prepare(kind, name), "-H", self.top]
        write(self.top, {"mine.txt": name})
        git(self.top, "add", "mine.txt")
        lock, branch = self.top / ".git/index.lock", self.top / ".git/refs/heads/main"
        head, due = branch.read_text(), time.monotonic() + chance.uniform(0, 1.5)
        moment = chance.choice(
            (lock.exists, lambda: branch.read_text() != head, lambda: time.monotonic() > due)
        )
        send, number = chance.choice((os.kill, os.killpg)), chance.choice(SIGNALS)
        with subprocess.Popen(command, start_new_session=True, **QUIET) as process:
            while process.poll() is None and not moment():
                time.sleep(0.0002)
            if hit := process.poll() is None:
                send(process.pid, number)
        how = f"after {number.name} by {send.__name__} to {kind}"
        self.problems += [f"{how}: {problem}" for problem in self._problems(command, f"memories/{name}.md")]
        return hit

    def _prepare(self, kind, name):
        if kind == "add":
            commit(self.source, {f"memories/{name}.md": f"{name}\n"})
            return [self.source, "--only", name]
        repository = Repository.open(self.top)
        author = Author(repository, compile_tree(repository, trees.snapshot(repository)))
        return [make_edit(author, Draft("create", "memory", name, name), cite_tool("faults")).id]

    def _problems(self, command, path):
        def locks():
            found = (lock for lock in (self.top / ".git").glob("*.lock"))
            return [*found, *(self.top / ".git/refs").rglob("*.lock")]

        fcntl.flock(
            turn := os.open(self.top / ".git", os.O_RDONLY), fcntl.LOCK_EX
        )  # Its last step has ended.
        os.close(turn)
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not locks(), 5)
        for lock in locks():
            yield f"{lock.name} stays"
            lock.unlink()
        if (status := git(self.top, "status", "--short")) != "M  mine.txt":
            yield f"half of it is there: {status}"
        git(self.top, "commit", "-q", "-m", "Mine")
        if (committed := git(self.top, "show", "--format=", "--name-status")) != "M\tmine.txt":
            yield f"the person's next commit holds {committed}"
        if (again := subprocess.run(command, capture_output=True, text=True)).returncode:
            yield f"a second call failed: {again.stderr}"
        if (
            len(git(self.top, "log", "--format=%H", "--", path).split()) != 1
            or not (self.top / path).exists()
        ):
            yield f"{path} was not committed once"


def check(storm):
    """The problems, and how much was checked."""
    store, problems, folder = storm.store, list(storm.problems), storm.root / "harness"
    roots = [start.run for start in store.starts() if not start.parent and start.purpose == "task"]
    logs = {run: list(store.events(run)) for root in roots for run in store.family(root)}
    begun = {run: events for run, events in logs.items() if any(e.type == "status" for e in events)}
    events = [event for events in begun.values() for event in events]
    for run, own in begun.items():
        if (summary := store.summary(store.start(run))).status != "done":
            problems.append(f"{run} is {summary.status}: {summary.reason}")
        read = collections.Counter(seq for e in own if e.type == "delivered" for seq in e.messages)
        due = [e.seq for e in own if e.type == "message" and e.source == "user"]
        problems += [f"{run}#{seq} was read {read[seq]} times" for seq in {*due, *read} if read[seq] != 1]
        texts = [e.text for e in own if e.type == "message" and re.search(r"<\w{32}>", e.text)]
        problems += [f"{run} got {t} {n} times" for t, n in collections.Counter(texts).items() if n > 1]
    trace = storm.root / "project" / "cells"
    cells = collections.Counter(trace.read_text().split() if trace.exists() else ())
    problems += [f"cell {token} ran {n} times" for token, n in cells.items() if n > 1]
    done = set(
        re.findall(r"acknowledged (\w+)", "".join(e.output for e in events if e.type == "cell_finished"))
    )
    codes = {re.search(r"\w{32}", e.code)[0]: e.code for e in events if e.type == "cell_started"}
    sent = [*storm.acknowledged, *(token for token in done if "agent_message" in codes[token])]
    mail = "".join(e.text for e in events if e.type == "message")
    problems += [f"message {token} was lost" for token in sent if f"<{token}>" not in mail]
    edits = [token for token in done if "harness.create" in codes[token]]
    added = git(folder, "log", "--branches", "--format=", "--name-only", "--diff-filter=A")
    made = collections.Counter(re.findall(r"memories/m-(\w+)\.md", added))
    problems += [f"edit {token} has {made[token]} commits" for token in {*edits, *made} if made[token] != 1]
    for name in (name for name in storm.lessons if added.count(name) != 1):
        refiners = ([*store.events(start.run)] for start in store.starts() if start.purpose == "refine")
        own = [e for log in refiners if any(e.type == "message" and name in e.text for e in log) for e in log]
        ends = [(e.status, e.output[-300:]) for e in own if e.type == "cell_finished"]
        problems.append(f"{name} has {added.count(name)} commits, after these cells: {ends}")
    if (fsck := subprocess.run(["git", "-C", folder, "fsck"], capture_output=True, text=True)).returncode:
        problems.append(f"git fsck: {fsck.stderr}")
    unknown = sum(e.type == "cell_finished" and e.status == "unknown" for e in events)
    return problems, {
        "runs": len(begun),
        "cells": len(cells),
        "unknown": unknown,
        "messages": len(sent),
        "edits": len(edits),
        "lessons": len(storm.lessons),
    }


def living(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def storm(kills, seed=1, pause=1.5, kinds=KINDS):
    chance, killed = random.Random(seed), collections.Counter()
    with laboratory() as (root, model):
        model.otherwise, weather = reply, Storm(root)
        checkout, turns = Checkout(root), []
        ways = {"accept": checkout.kill, "add": checkout.kill, "refine": weather.kill_refine}
        while killed.total() < kills:
            turns = turns or chance.sample(kinds, len(kinds))
            kind = turns.pop()
            if not any(ways.get(kind, weather.kill)(kind, chance, pause) for _ in range(30)):
                raise RuntimeError(f"There was never a {kind} to kill.")
            killed[kind] += 1
        wait_for(weather.reap, 600)
        await_recovery()
        wait_for(lambda: not (greet() or {}).get("runs"), 600)
        with contextlib.suppress(psutil.Error):
            weather.victims("daemon")
        shut_down()
        problems, counts = check(weather)
        problems += checkout.problems
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not any(map(living, weather.seen)), 20)
        problems += [f"process {p.pid} is left: {p.cmdline()[-4:]}" for p in weather.seen if living(p)]
        written = root / "home" / "daemon" / "log"
        if "Traceback" in (log := written.read_text() if written.exists() else ""):
            problems.append(log[log.index("Traceback") :][:3000])
        return {"kills": dict(killed), **counts, "problems": problems}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=float, default=1.5, help="mean seconds between kills")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="what to kill")
    result = storm(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    sys.exit(bool(result["problems"]))
