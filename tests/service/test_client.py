import subprocess
import sys

import pytest

from harness import HarnessError
from harness.base.errors import UsageError
from harness.service import operations as ops
from harness.service.client import SocketClient
from harness.service.daemon.process import DaemonService
from tests.support.scripted import code
from tests.support.shell import wait_for, write


def test_the_daemon_answers_every_operation():
    served = DaemonService().handlers
    assert {kind for kind, _ in served.values()} == set(ops.Operation.__subclasses__())


def test_the_handshake_is_written_as_the_first_release_reads_it():
    handshake = (ops.Hello({"TZ": "UTC"}, keys=True), ops.Shutdown(if_idle=True))
    assert [(each.tag(), each.to_json()) for each in handshake] == [
        ("hello", {"environ": {"TZ": "UTC"}, "keys": True}),
        ("shutdown", {"if_idle": True}),
    ]


def test_a_result_keeps_its_type_across_the_socket(bench, model):
    model.otherwise = "Done."
    result = bench.run()
    remote = SocketClient(bench.client.host.address)
    assert remote.call(ops.Wait(str(bench.folder), result.run)) == result


def test_a_host_names_the_argument_that_is_not_valid(bench):
    with pytest.raises(HarnessError, match="rating"):
        SocketClient(bench.client.host.address).call(ops.Rate("r-1", "splendid"))


def test_a_host_names_an_operation_that_it_lacks(bench):
    with pytest.raises(UsageError, match="no operation 'hello'"):
        bench.client.call(ops.Hello())


def test_the_client_imports_no_part_of_a_host():
    program = "import sys, harness.service.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    heavy = ("asyncio", "harness.runtime.host", "harness.kernel", "harness.models", "harness.features")
    assert [name for name in loaded.stdout.split() if name.startswith(heavy)] == []


def test_a_glance_has_what_a_running_cell_has_printed_with_secrets_masked(bench, model):
    secret = "tq8Zr2vLx9Wm4Kp7Hn3Bd6"
    write(
        bench.workspace, {".env": f"SHOP_TOKEN={secret}\n", "log": f"step 1 {secret}\nstep 2 {secret[:16]}"}
    )
    model.script(code("!cat log; until [ -e go ]; do sleep 0.02; done"), "Done.")
    run = bench.start()
    wait_for(lambda: "step 2" in bench.client.call(ops.Glance(run)).output)
    glanced = bench.client.call(ops.Glance(run)).output
    write(bench.workspace, {"go": ""})
    bench.wait(run)
    assert glanced.startswith("step 1 [redacted")
    assert secret[:16] not in glanced
    assert bench.outputs(run)[0].startswith("step 1")
