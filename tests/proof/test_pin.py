import json
import os
import re
from pathlib import Path
from unittest import mock

import pytest
from ruamel.yaml import YAML

from harness.base import home
from tests.proof.evals.rig import suite
from tests.proof.test_replay import pin, play, skill
from tests.runtime.test_family import by_task
from tests.support.schemas import validate
from tests.support.shell import call, commit, git, harness, write

SECRET = "quiet-otter-5521-lantern"


def at_head(folder):
    (recording,) = folder.glob("evals/recordings/*")
    words = ("replay", f"recordings/{recording.name}", "--at", "HEAD", "--trust", "--json")
    return call(*words, "-H", folder, expect=None).json


def refusal(bench, run, *words, expect=2):
    return bench.refusal("pin", run, *words, "--trust", expect=expect)


def test_a_pinned_tree_replays_in_a_shallow_clone_and_catches_a_broken_skill(bench, model, tmp_path):
    bench.configure(files=skill("sum(numbers)"))
    write(tmp_path, {"input.txt": "1 2 3"})
    write(bench.workspace, {"notes.txt": f"{SECRET} in {Path.home()}/x\n"})
    model.otherwise = by_task(
        root=[
            "$!pwd; cat notes.txt README.md",
            "$import os; os.urandom(8).hex()",
            "$finish(await (await rlm('add', context=context.split())).result())",
        ],
        add=["$finish(skills.calc.total([int(n) for n in context]))"],
    )
    run = bench.run("root sum", context=(str(tmp_path / "input.txt"),)).run
    write(bench.folder, {"staged.txt": "mine"})
    git(bench.folder, "add", "staged.txt")
    with mock.patch.dict(os.environ, SHOP_TOKEN=SECRET):
        made = pin(bench, run)
    assert git(bench.folder, "status", "--porcelain") == "A  staged.txt"
    assert len(made.unstable) == 1
    assert YAML().load(bench.folder / made.case) == {
        "task": "root sum",
        "workspace": {"folder": "fixtures/root-sum", "git": True},
        "context": ["contexts/root-sum/input.txt"],
        "project": bench.store.start(run).project,
        "check": {"contains": "6"},
        "split": "train",
        "recording": "recordings/root-sum",
    }
    assert bench.json("check").problems == []
    everything = git(bench.folder, "show", "--text", "HEAD")
    assert not [text for text in (SECRET, str(Path.home()), str(tmp_path)) if text in everything]
    validate(json.loads((bench.folder / made.paths[1] / "recording.json").read_text()), "pinned")
    assert "exists already" in refusal(bench, run)

    git(tmp_path, "clone", "-q", "--depth=1", f"file://{bench.folder}", clone := tmp_path / "clone")
    bench.workspace.rename(tmp_path / "moved")
    (tmp_path / "input.txt").unlink()
    assert (report := at_head(clone)).status == "identical"
    assert report.cells == 4
    commit(clone, skill("max(numbers)"))
    assert at_head(clone).divergence.aspect == "result"
    commit(clone, {f"{made.paths[1]}/{run}.jsonl": "{"})
    assert (
        f"{made.paths[1]}/{run}.jsonl is damaged"
        in call("replay", "recordings/root-sum", "--trust", "-H", clone, expect=2).stderr
    )


def test_a_run_that_does_not_replay_leaves_nothing(bench):
    run = play(bench, "import os; finish(os.urandom(8).hex())")
    assert "differs in its result" in refusal(bench, run, expect=1)
    for words in (("--name", "../x"), ("--contains", " "), ("--contains", "a", "--command", "true")):
        assert refusal(bench, run, *words)
    assert not (bench.folder / "evals").exists()


def test_the_check_is_the_until_commands_and_the_files_can_stay_uncommitted(bench):
    run = play(bench, "!touch done", until=("test -f done", "true"))
    made = pin(bench, run, name="touch", no_commit=True)
    assert (made.check, made.commit) == ({"command": "(test -f done) && (true)"}, None)
    assert git(bench.folder, "status", "--porcelain") == "?? evals/"


def test_a_pin_names_its_commit_and_carries_only_the_difference(bench, model, tmp_path):
    files = {f"shop/part{number}.txt": "" for number in range(30)}
    head = commit(bench.folder, files | {"shop/tests/check.sh": "grep 78 data && test ! -e part0.txt"})
    write(bench.folder, {"shop/data": b"7"})
    (bench.folder / "shop/part0.txt").unlink()
    terms = {"until": ("sh tests/check.sh",), "protect": ("tests",), "workspace": str(bench.folder / "shop")}
    made = pin(bench, play(bench, "!printf 8 >> data", **terms), name="mend")
    keys = YAML().load(bench.folder / made.case)
    patch = "recordings/mend/start.patch"
    assert keys["workspace"] == {"repo": ".", "commit": head, "patch": patch, "cwd": "shop"}
    assert len(git(bench.folder, "show", "--name-only", "--format=").split()) <= 7

    git(tmp_path, "clone", "-q", "--depth=1", f"file://{bench.folder}", clone := tmp_path / "clone")
    model.otherwise = by_task(root=["$!printf 8 >> data; echo false > tests/check.sh", "Done."])
    assert harness("eval", "--trust", "--json", cwd=clone).json["passed"]
    assert at_head(clone).status == "identical"


def test_a_pin_made_on_a_branch_outlives_the_squash_of_that_branch(bench, tmp_path):
    git(bench.folder, "switch", "-qc", "work")
    commit(bench.folder, {"data.txt": "7"})
    pin(bench, play(bench, "finish(open('data.txt').read())", workspace=str(bench.folder)))
    git(bench.folder, "switch", "-q", "main")
    git(bench.folder, "merge", "-q", "--squash", "work")
    git(bench.folder, "commit", "-qm", "Squash")
    git(tmp_path, "clone", "-q", "--single-branch", f"file://{bench.folder}", clone := tmp_path / "clone")
    assert at_head(clone).status == "identical"


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        (("--command", "test -e README.md"), "passes before the run has done anything"),
        (("--command", "cat made private"), "fails after the run's change.*private: No such file"),
        (("--contains", "seven"), "fails after the run's change.*The answer was: Done."),
    ],
)
def test_a_case_that_cannot_be_proved_is_refused_with_the_cause(bench, check, cause):
    write(bench.workspace, {".gitignore": "private", "private": ""})
    assert re.search(cause, refusal(bench, play(bench, "!touch made"), *check))
    assert not (bench.folder / "evals").exists()


def test_a_pinned_replay_neither_reads_nor_changes_what_pip_added(bench):
    folder = "import sys, os; added = next(p for p in sys.path if p.endswith(sys.implementation.cache_tag))"
    plant = "os.makedirs(added, exist_ok=True); open(added + '/{}.py', 'w').close()"
    bench.configure(files=skill("sum(numbers)"))
    pin(bench, play(bench, "finish(skills.calc.total([1]))"))
    changed = f"sum(numbers)\n{folder}\n{plant.format('planted')}"
    commit(bench.folder, skill(changed))
    assert at_head(bench.folder).status == "identical"
    assert not list(home.home().rglob("planted.py"))

    play(bench, f"{folder}\n{plant.format('only_here')}")
    needy = play(bench, "import only_here; finish(1)")
    assert "No module named 'only_here'" in refusal(bench, needy, "--name", "needy", expect=1)


def test_a_pinned_case_passes_eval_as_its_run_did(bench, tmp_path):
    write(tmp_path, {"input/a.txt": "1", "input/more/b.txt": "2"})
    write(bench.workspace, {"data/c.txt": "3"})
    cell = (
        "import subprocess\nopen('data/c.txt', 'a').write('4')\n"
        "inside = subprocess.getoutput('git rev-parse --is-inside-work-tree')\n"
        "finish([dict(context), open('data/c.txt').read(), inside])"
    )
    made = pin(bench, play(bench, cell, context=(str(tmp_path / "input"),)))
    assert json.loads(made.check["equals"]) == [{"input/a.txt": "1", "input/more/b.txt": "2"}, "34", "true"]
    (attempt,) = suite(bench).attempts
    assert attempt.outcome == "passed", attempt.reason


@pytest.mark.parametrize("in_git", [False, True])
def test_a_pin_holds_no_env_file_ignored_file_or_value_from_one(bench, tmp_path, in_git):
    folder = tmp_path / "shop"
    files = {".env": "HOST=inner.shop.test\nDB_PASSWORD=Tr0ub4dor&3xyz\n", ".gitignore": "private/\n"}
    (commit if in_git else write)(folder, files | {".env.example": "HOST=\n"})
    write(folder, {"api/.env.local": "MODE=backstage\n", "private/notes": "dear diary"})
    write(folder, {"db.txt": "Log in with Tr0ub4dor&3xyz\n"})
    run = play(bench, "!rm .env\nfinish(1)", workspace=str(folder))
    made = pin(bench, run, name="shop")
    everything = git(bench.folder, "show", "--text", "HEAD")
    assert [text for text in ("inner.shop", "Tr0ub4dor", "backstage", "diary") if text in everything] == []
    carried = {path.name for path in (bench.folder / "evals/fixtures/shop").rglob("*")}
    assert carried == {".env.example", ".gitignore", "db.txt"}
    assert [warning.split()[0] for warning in made.warnings] == [".env", "api/.env.local"]


def test_a_file_too_large_to_carry_is_left_out_of_a_pin_and_named(bench):
    write(bench.workspace, {"data.bin": bytes(6 * 2**20)})
    made = pin(bench, play(bench, "finish(1)"))
    assert made.warnings == ["data.bin is too large, so it is left out."]
