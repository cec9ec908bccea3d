"""What a released version stored must open whole. The fixture's replies are a recording."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from harness.entries.lock import read_lock
from harness.trajectory.event import Unknown
from harness.trajectory.store import Store
from tests.support.shell import commit, git, harness

FIXTURE = Path(__file__).with_name("fixtures") / "format-1"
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
    assert [pin.name for pin in read_lock((stored / "harness.lock").read_bytes()).added] == ["euros"]
    (edit,) = harness("log", "-H", stored, "--json").json
    assert (edit["id"], edit["state"]) == (EDIT, "adopted")
    assert "KeyError: 'amount'" in harness("review", EDIT, "-H", stored).stdout


def test_every_event_is_known_and_fits_the_published_schema(stored):
    store, schema = Store(stored / "runs"), json.loads((SCHEMAS / "event.json").read_text())
    for run in (ROOT, CHILD):
        lines, events = store.path(run).read_text().splitlines(), list(store.events(run))
        assert len(events) == len(lines) and not any(isinstance(event, Unknown) for event in events)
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
