"""What kernels cost their host, measured in a host process that does nothing else."""

import asyncio
import subprocess
import sys
from pathlib import Path

from harness.kernel.output import Outputs, Printed

PROGRAM = """
import pathlib, resource, sys
from tests.kernel.rig import Rig, spec_for
files = resource.RLIMIT_NOFILE
resource.setrlimit(files, (256, resource.getrlimit(files)[1]))
rig = Rig(spec_for(pathlib.Path(sys.argv[1]))).fresh()
rig.out("print('warm')")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
rig.out("print('x' * 100_000_000)\\n!yes line | head -c 100000000")
grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
rig.close()
print(resource.getrlimit(files)[0], grown * (1 if sys.platform == "darwin" else 1024))
"""


def test_the_descriptor_limit_is_raised_and_a_flood_leaves_memory_flat(tmp_path):
    # Through a shell that forks: a program that pytest starts itself would begin with pytest's peak.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", PROGRAM, tmp_path]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    descriptors, grown = map(int, printed.split())
    assert descriptors > 256
    assert grown < 20_000_000  # a tenth of what was printed


def test_a_huge_line_is_kept_whole_and_masked_where_its_parts_meet(tmp_path):
    line = "한 secret " * 300_000
    outputs = Outputs(lambda: lambda text: text.replace("secret", "masked"), tmp_path)
    asyncio.run(outputs.text(Printed(len(line.encode()), "", "", line.encode()), 1000))
    (kept,) = tmp_path.glob("*.txt")
    assert kept.read_text(encoding="utf-8").split() == ["한", "masked"] * 300_000
