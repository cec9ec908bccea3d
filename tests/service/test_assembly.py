"""A run pays only for the parts that it uses. The model is scripted."""

import json
import subprocess
import sys
from pathlib import Path

from tests.proof.evals.rig import case
from tests.support.checkout import Checkout
from tests.support.scripted import code

TOP = Path(__file__).parents[2]
OPTIONAL = ("harness.features", "harness.proof", "harness.edits.live", "harness.edits.refiner")
PROGRAM = """
import sys
from harness.cli.main import cli

try:
    cli(sys.argv[1:])
finally:
    print(*sys.modules)
"""


WITHOUT_FEATURES = """
import json, sys
sys.modules["harness.features"] = None  # Any import of one now fails.
import harness.cli.web.server
from tests.support.shell import call
for words in json.loads(sys.argv[1]):
    call(*words, *sys.argv[2:], stdin="Hello.")
"""


def test_the_core_works_with_every_feature_deleted(bench, model):
    bench.configure(files=case("c"))
    checkout, model.otherwise = Checkout(bench.folder), "yes"
    kept, refused = checkout.memory().id, checkout.memory("tea", "Tea is at four.").id
    trusted = [
        [*words, "--trust"] for words in (["run", "Go."], ["chat"], ["refine"], ["eval"], ["pin"], ["replay"])
    ]
    decided = [["review"], ["gate", kept], ["accept", kept], ["reject", refused], ["revert", kept]]
    read = [["runs"], ["show"], ["undo"], ["log"], ["why", "exports"], ["check"], ["gc"]]
    commands = json.dumps([*trusted, *decided, *read])
    subprocess.run([sys.executable, "-c", WITHOUT_FEATURES, commands, *bench.place], cwd=TOP, check=True)
    assert [edit.state for edit in bench.edits()] == ["reverted", "rejected"]


def test_a_plain_run_imports_nothing_optional(bench, model):
    model.script(code("1"), "Done.")
    arguments = ["run", "Do it.", "-H", bench.folder, "-C", bench.workspace, "--trust"]
    imported = subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], text=True).split()
    assert "harness.runtime.loop" in imported
    assert [name for name in imported if name.startswith(OPTIONAL)] == []
