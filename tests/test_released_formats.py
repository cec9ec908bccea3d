"""What a released version stored must open whole. The fixtures' replies are a recording."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from harness.trajectory import events as ev
from harness.trajectory.store import Store
from tests.support.scripted import code
from tests.support.shell import commit, git, harness, parsed

FIXTURE = Path(__file__).with_name("fixtures") / "format-1"
NEWER = FIXTURE.with_name("version-0.2")
SCHEMAS = Path(__file__).parent.parent / "harness" / "schemas"
ROOT, CHILD, EDIT = "r-fe6e30516ab8b004", "r-6471de8c275f21b4", "e-d79af23971319a87"


@pytest.fixture
def stored(tmp_path):
    folder = tmp_path / "harness"
    commit(folder, {"README.md": "A harness.\n"})
    shutil.copytree(FIXTURE, folder, dirs_exist_ok=True)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Bring in format 1")
    return folder


def test_the_harness_opens_with_its_entries_lock_and_evidence(stored):
    assert harness("check", "-H", stored, "--json").json["problems"] == []
    compiled = harness("compile", "-H", stored, "--json").json
    assert [f"{entry['kind']}/{entry['name']}" for entry in compiled["entries"]] == [
        *("prompt/brief", "agent/counter", "skill/money"),
        *("memory/euros", "memory/nightly", "memory/semicolons"),
    ]
    assert "주문은 밤에 내보낸다." in compiled["system_prompt"]
    assert harness("remove", "euros", "-H", stored, "--json").json["commit"]
    (edit,) = harness("log", "-H", stored, "--json").json
    assert (edit["id"], edit["state"]) == (EDIT, "adopted")
    assert "KeyError: 'amount'" in harness("review", EDIT, "-H", stored).stdout


def test_every_event_is_known_and_fits_the_published_schema(stored):
    store, schema = Store(stored / "runs"), json.loads((SCHEMAS / "event.json").read_text())
    for run in (ROOT, CHILD):
        lines, events = store.path(run).read_text().splitlines(), list(store.events(run))
        assert len(events) == len(lines)
        assert all(isinstance(event, ev.Known) for event in events)
        for line in lines:
            jsonschema.validators.validator_for(schema)(schema).validate(json.loads(line))
    (listed,) = (row for row in harness("runs", "-H", stored, "--json").json if not row["parent"])
    assert (listed["run"], listed["name"], listed["status"]) == (ROOT, "sum", "done")
    assert (listed["usage"]["input_tokens"], listed["usage"]["output_tokens"]) == (3556, 131)


def test_the_run_resumes(stored, model, tmp_path):
    commit(workspace := tmp_path / "shop", {"orders.csv": "id;amount\n"})
    for log in stored.glob("runs/r-*/trajectory.jsonl"):
        log.write_text(log.read_text().replace("/tmp/format-1/shop", str(workspace)))
    model.script("Still 42.")
    served = ("--model", "openai/scripted", "--base-url", model.url, "--trust")
    assert harness("resume", "sum", "Again?", *served, "-H", stored).stdout == "Still 42.\n"
    assert "KeyError: 'amount'" in model.requests[0].text


def test_the_pinned_run_replays(stored):
    report = harness("replay", "recordings/sum", "-H", stored, "--trust", "--json").json
    assert report["status"] == "identical"


@pytest.fixture
def newer(tmp_path, isolated):
    """A harness, a project and checkpoints as version 0.2 left them, after a run that wrote total.txt."""
    folder, shop = tmp_path / "harness", tmp_path / "shop"
    commit(folder, {"README.md": "A harness.\n", "runs/.gitignore": "/r-*/\n"})
    shutil.copytree(NEWER / "harness", folder, dirs_exist_ok=True)
    shutil.copytree(NEWER / "checkpoints", isolated / "state" / "checkpoints", symlinks=True)
    for kept in isolated.glob("state/checkpoints/runs/*"):
        (kept / "logs").unlink()
        (kept / "logs").symlink_to(folder / "runs" / kept.name)
    for log in folder.glob("runs/r-*/trajectory.jsonl"):
        log.write_text(log.read_text().replace("/tmp/version-0.2", str(tmp_path)))
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Bring in version 0.2")
    commit(shop, {"prices.txt": "3\n4\n"})
    (shop / "total.txt").write_text("7\n")
    return folder


def test_the_harness_evidence_results_and_search_of_0_2_open(newer):
    assert harness("check", "-H", newer, "--json").json["problems"] == []
    assert [edit["state"] for edit in harness("log", "-H", newer, "--json").json] == ["adopted"]
    assert "has finished" in harness("evolve", "--resume", "-H", newer, expect=2).stderr
    store = Store(newer / "runs")
    assert not [
        event for run in store.ids() for event in store.events(run) if not isinstance(event, ev.Known)
    ]


def test_the_pin_of_0_2_replays(newer):
    assert (
        harness("replay", "recordings/total", "-H", newer, "--trust", "--json").json["status"] == "identical"
    )


def test_a_run_of_0_2_is_undone_and_resumes_with_its_variables(newer, model, tmp_path):
    harness("undo", "total", "-H", newer)
    assert not (tmp_path / "shop" / "total.txt").exists()
    model.script(code("open('total.txt', 'w'); finish(total)"))
    served = ("--model", "openai/scripted", "--base-url", model.url, "--trust")
    assert harness("resume", "total", "Again?", *served, "-H", newer).stdout == "7\n"


def test_the_results_of_0_2_are_resumed(newer, model):
    attempts, model.otherwise = newer / "runs/evals/attempts.jsonl", "No idea."
    stored = parsed(attempts.read_text())
    words = ("eval", "sum", "--model", "openai/scripted", "--base-url", model.url, "--trust", "--json")
    [today] = harness(*words, "-H", newer, expect=1).json.attempts
    # Both of these name a folder of the machine that made the attempt.
    attempts.write_text(json.dumps(stored | {"model": today.model, "digest": today.digest}) + "\n")
    assert harness(*words, "--resume", "-H", newer).json.attempts[0].run == stored.run
