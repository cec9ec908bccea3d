"""`hooks` in harness.yaml."""

import json

import pytest

from harness.base.errors import UsageError
from tests.support.scripted import code
from tests.support.shell import write


def configure(bench, **hooks):
    bench.configure(f"hooks: {json.dumps(hooks)}")


def test_a_formatter_gets_the_changed_files_once_and_its_work_is_undone_with_them(bench, model):
    formatter = """for f in "$@"; do echo "<$f>"; echo formatted >> "$f"; done"""
    configure(bench, after_change=[{"command": formatter, "files": "*.py"}])
    write(bench.workspace, {".gitignore": "built.py\n", "old.py": "", "kept.py": ""})
    model.script(code("!touch -- '-a $(b).py' c.txt built.py; rm old.py"), code("1"), "Done.")
    run = bench.run().run
    assert model.requests[1].last.endswith("It changed -a $(b).py.\n<./-a $(b).py>")
    assert (bench.workspace / "-a $(b).py").read_text() == "formatted\n"
    assert bench.json("undo", run).clashes == []
    assert not (bench.workspace / "-a $(b).py").exists()


def test_a_failing_hook_holds_a_finish_in_the_same_cell(bench, model):
    configure(bench, after_change="echo bad style; exit 3")
    model.script(code("open('a', 'w').close(); finish('Early.')"), "Late.")
    assert bench.run().answer == "Late."
    assert "exit code 3.\nbad style" in model.requests[1].last


def test_a_run_finishes_only_once_its_hook_passes(bench, model):
    configure(bench, before_finish=["cat notes"])
    model.script("Early.", code("!echo ok > notes"), "Late.")
    assert bench.run().answer == "Late."
    assert "No such file" in model.requests[1].last


def test_a_hook_that_never_passes_fails_the_run(bench, model):
    configure(bench, before_finish="false")
    model.otherwise = "Done."
    assert "`false` still fails" in bench.run().reason


def test_hooks_need_trust(bench):
    configure(bench, after_change="tidy", before_finish="lint")
    with pytest.raises(UsageError, match=r"`tidy` after files change\n.*`lint` before a finish"):
        bench.start(trust=False)
