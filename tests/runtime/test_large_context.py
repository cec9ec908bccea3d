import json
import subprocess
import sys

import pytest

from tests.support.scripted import code

PROGRAM = """
import pathlib, resource, sys
from harness import Harness
result = Harness.open(sys.argv[1], trust=True).run("Count the errors.", context=pathlib.Path(sys.argv[2]))
if sys.platform == "linux":  # Its `ru_maxrss` starts at the peak of the process that started this one.
    peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
else:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(result.answer, peak)
"""


@pytest.mark.parametrize("megabytes", [100, pytest.param(500, marks=pytest.mark.slow)])
def test_neither_the_requests_nor_the_host_grow_with_the_context(bench, model, tmp_path, megabytes):
    block = ("INFO " + "x" * 94 + "\n") * 9999 + "ERROR" + "x" * 94 + "\n"
    peaks = []
    for blocks in (1, megabytes):
        with (tmp_path / "big.log").open("w") as file:
            file.writelines([block] * blocks)
        model.script(code("print(context)"), code("finish(context.count('ERROR'))"))
        command = [sys.executable, "-c", PROGRAM, bench.folder, tmp_path / "big.log"]
        answer, peak = subprocess.run(command, capture_output=True, check=True).stdout.split()
        assert int(answer) == blocks
        peaks.append(int(peak))
    (tmp_path / "big.log").unlink()
    assert peaks[1] - peaks[0] < 20_000_000
    assert max(len(json.dumps(request)) for request in model.requests) < 16_000  # bytes: under 8,000 tokens
