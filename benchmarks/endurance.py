"""The daemon's memory and open files over many turns, and resuming a long log. The model is scripted.

python -m benchmarks.endurance --turns 20000 --megabytes 200
"""

import argparse
import json
import sys
import time

import psutil

from benchmarks.faults import laboratory
from harness.base.conversation import Call
from harness.service.client import greet
from harness.trajectory import events as ev
from harness.trajectory.log import Log
from harness.trajectory.store import Store
from tests.support.scripted import code
from tests.support.shell import harness, wait_for

FLAT = 1.1  # the most that memory may grow after the first fifth of the turns


def command(root, *words):
    return harness(*words, "-H", root / "harness", "-C", root / "project", "--trust", "--json", "-q").json


def growth(turns):
    samples, taken = [], 0

    def reply(asked):
        nonlocal taken
        model.requests.clear()
        if not asked.get("tools"):
            return "A summary."
        taken += 1
        if taken % max(turns // 10, 1) == 0:
            daemon = psutil.Process(greet()["pid"])
            samples.append({"turn": taken, "mb": daemon.memory_info().rss / 1e6, "files": daemon.num_fds()})
        return code(f"print({taken}, 'x' * 400)") if taken < turns else "Finished."

    with laboratory() as (root, model):
        model.otherwise = reply
        command(root, "run", "Count.", "--max-tokens", 10**12)
    early, last = samples[1], samples[-1]
    return {
        "samples": samples,
        "passed": last["mb"] <= early["mb"] * FLAT and last["files"] <= early["files"] + 2,
    }


def resuming(megabytes):
    with laboratory() as (root, model):
        model.otherwise = "Finished."
        run = command(root, "run", "Count.")["run"]
        wait_for(lambda: not greet()["runs"])
        path = Store(root / "harness" / "runs").path(run)
        log = Log(path)
        for _ in log.load():
            pass
        while path.stat().st_size < megabytes * 1e6:
            for turn in range(100):
                call = Call(f"call_{turn}", "print(rows)")
                log.append(ev.Reply(model="scripted", calls=(call,)))
                log.append(ev.CellStarted(call=call.id, code=call.code))
                log.append(ev.CellFinished(call=call.id, status="ok", output="a row of output\n" * 100))
            log.append(ev.Compacted(text="A summary.", kept=0))
        log.append(ev.StatusChanged(status="done"))
        log.close()
        began = time.perf_counter()
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
        parsed = time.perf_counter()
        command(root, "resume", run, "Go on.")
        parse, resume = parsed - began, time.perf_counter() - parsed
    return {"parse_seconds": parse, "resume_seconds": resume, "passed": resume < 3 * parse}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=20_000, help="10 or more; 0 skips this part")
    parser.add_argument("--megabytes", type=int, default=200, help="0 skips this part")
    given = parser.parse_args()
    passed = True
    for part, amount in ((resuming, given.megabytes), (growth, given.turns)):
        if amount:
            print(json.dumps(result := part(amount)), flush=True)
            passed &= result["passed"]
    sys.exit(not passed)
