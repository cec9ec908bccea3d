"""Kill the daemon, kernels and clients at random, and check that nothing is lost or doubled.

The model is scripted. The seed fixes the victims' kinds and the pauses, not the system's scheduling.

    python -m benchmarks.faults --kills 500
"""

import argparse
import collections
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from harness.service.daemon import reach
from harness.trajectory.store import Store, open_trees
from tests.support.scripted import ScriptedModel, code
from tests.support.shell import HARNESS, commit, git, wait_for

STEPS = {
    "root": [
        "await rlm('helper'); await rlm('helper')",
        "await harness.create('memory', 'm-{0}', '{0}', description='{0}', reason='To test recovery.')",
        "await agent_message.send('<{0}>', receiver_role='child')",
    ],
    "helper": ["await agent_message.send('<{0}>', receiver_role='parent')", "import time; time.sleep(0.2)"],
}


def reply(asked):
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
            reach.shut_down()
            model.close()
            os.environ.clear()
            os.environ.update(saved)


class Storm:
    def __init__(self, root):
        self.root, self.store = root, Store(root / "harness" / "runs")
        self.clients, self.acknowledged, self.seen = {}, [], set()

    def command(self, *words, token=None):
        place = ["-H", self.root / "harness", "-C", self.root / "project", "--trust"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self.clients[subprocess.Popen([HARNESS, *words, *place], **quiet)] = token

    def reap(self):
        for client in [client for client in self.clients if client.poll() is not None]:
            if (token := self.clients.pop(client)) and client.returncode == 0:
                self.acknowledged.append(token)
        return not self.clients

    def feed(self, chance):
        self.reap()
        roots = [root for _, root in open_trees()]
        if len(roots) + sum(token is None for token in self.clients.values()) < 3:
            self.command("run", "root")
        if roots and len(self.clients) < 4 and chance < 0.3:
            token = uuid.uuid4().hex
            self.command("send", roots[0], f"<{token}>", token=token)

    def victims(self, kind):
        """Only its own clients, the daemon of its own home, and that daemon's descendants."""
        if kind == "client":
            return [psutil.Process(client.pid) for client in self.clients]
        if not (said := reach.greet()):
            return []
        daemon = psutil.Process(said["pid"])
        below = daemon.children(recursive=True)
        self.seen.update([daemon, daemon.parent(), *below])
        return (
            [daemon]
            if kind == "daemon"
            else [p for p in below if "serve" in p.cmdline() and not p.children()]
        )


def check(storm):
    """The problems, and how much was checked."""
    store, problems, folder = storm.store, [], storm.root / "harness"
    roots = [start.run for start in store.starts() if not start.parent]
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
    if (fsck := subprocess.run(["git", "-C", folder, "fsck"], capture_output=True, text=True)).returncode:
        problems.append(f"git fsck: {fsck.stderr}")
    unknown = sum(e.type == "cell_finished" and e.status == "unknown" for e in events)
    return problems, {
        "runs": len(begun),
        "cells": len(cells),
        "unknown": unknown,
        "messages": len(sent),
        "edits": len(edits),
    }


def living(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def storm(kills, seed=1, pause=1.5):
    chance, killed = random.Random(seed), collections.Counter()
    with laboratory() as (root, model):
        model.otherwise, weather = reply, Storm(root)
        while killed.total() < kills:
            kind = chance.choice(("daemon", "kernel", "client"))
            for _ in range(30):
                weather.feed(chance.random())
                time.sleep(chance.uniform(0, 2 * pause))
                with contextlib.suppress(psutil.Error):
                    if victims := weather.victims(kind):
                        chance.choice(victims).kill()
                        killed[kind] += 1
                        break
            else:
                raise RuntimeError(f"There was never a {kind} to kill.")
        wait_for(weather.reap, 600)
        reach.await_recovery()
        wait_for(lambda: not (reach.greet() or {}).get("runs"), 600)
        with contextlib.suppress(psutil.Error):
            weather.victims("daemon")
        reach.shut_down()
        problems, counts = check(weather)
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not any(map(living, weather.seen)), 20)
        problems += [f"process {p.pid} is left: {p.cmdline()[-4:]}" for p in weather.seen if living(p)]
        if "Traceback" in (log := (root / "home" / "daemon" / "log").read_text()):
            problems.append(log[log.index("Traceback") :][:3000])
        return {"kills": dict(killed), **counts, "problems": problems}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=float, default=1.5, help="mean seconds between kills")
    result = storm(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    sys.exit(bool(result["problems"]))
