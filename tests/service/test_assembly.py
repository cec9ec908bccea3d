"""A run pays only for the parts that it uses. The model is scripted."""

import subprocess
import sys

from tests.support.scripted import code

OPTIONAL = ("harness.features", "harness.proof", "harness.edits.live", "harness.edits.refiner")
PROGRAM = """
import sys
from harness.cli.main import cli

try:
    cli(sys.argv[1:])
finally:
    print(*sys.modules)
"""


def test_a_plain_run_imports_nothing_optional(bench, model):
    model.script(code("1"), "Done.")
    arguments = ["run", "Do it.", "-H", bench.folder, "-C", bench.workspace, "--trust"]
    imported = subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], text=True).split()
    assert "harness.runtime.loop" in imported
    assert [name for name in imported if name.startswith(OPTIONAL)] == []
