"""Playing scripted cells through real runs."""

import pytest

from harness.kernel.sandbox import availability, best
from harness.service import operations as ops
from harness.trajectory.store import pending_approvals
from tests.support.scripted import code
from tests.support.shell import wait_for

needs_sandbox = pytest.mark.skipif(availability() is not None, reason=availability() or "")
needs_mounts = pytest.mark.skipif(best()[0] != "bubblewrap", reason="only bubblewrap can lack a mount")


def play(bench, *cells, **fields):
    """Run these cells in one turn, and return how each finished."""
    bench.model.script(code(*cells), "Done.")
    result = bench.run(**fields)
    assert result.status == "done", result.reason
    return bench.events(result.run, "cell_finished")


def asked(bench):
    return wait_for(lambda: pending_approvals(bench.store))[0]


def answer(bench, granted=True, **more):
    pending = asked(bench)
    bench.client.call(ops.Decide(pending.run, pending.id, granted=granted, **more))
    return pending


def remarks(bench, run):
    return [event.text for event in bench.events(run, "remark")]


def told(bench, run, sender):
    return [event.text for event in bench.events(run, "message") if event.sender == sender]


def crash_after(bench, run, kind):
    """Leave the log of a freed run as a host would that died just after its last event of this kind."""
    lines = bench.store.path(run).read_bytes().splitlines(keepends=True)
    bench.store.path(run).write_bytes(b"".join(lines[: bench.events(run, kind)[-1].seq]))


def until_file(name):
    """A shell command that ends when the test makes this file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"
