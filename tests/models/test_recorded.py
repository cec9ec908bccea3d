import json
from pathlib import Path

import jsonschema
import pytest

import harness
from harness.base.conversation import Observed, Said
from harness.base.errors import UsageError
from harness.models.interface import ModelError

LINES = [
    {"format": 1, "note": "written by hand"},
    {"turn": 0, "when": "Count", "unless": "semicolon", "code": "split(',')"},
    {"turn": 0, "when": ["Count", "semicolon"], "text": "Très bien.", "code": "split(';')"},
    {"turn": 1, "when": "rows: 3", "text": "Three."},
]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", " \n\n")]
)
def test_the_request_decides_which_line_plays(host, encoding, newline):
    Path("r.jsonl").write_bytes(
        newline.join(json.dumps(x, ensure_ascii=False) for x in LINES).encode(encoding)
    )
    model = host.choose("recorded/r.jsonl")
    assert model.info.name == f"recorded/{Path('r.jsonl').absolute()}"
    assert "recording" in model.info.chosen_because
    assert host.ask(model, Said("Count.")).turn.calls[0].code == "split(',')"
    reply = host.ask(model, Said("Count."), system=("Use a semicolon.",))
    assert (reply.turn.text, reply.turn.calls[0].code, reply.usage.cost_usd) == (
        "Très bien.",
        "split(';')",
        0,
    )
    turns = [Said("Count."), reply.turn]
    assert host.ask(model, *turns, Observed("x", "rows: 3")).turn.text == "Three."
    with pytest.raises(ModelError, match="none of its lines fits turn 1"):
        host.ask(model, *turns, Observed("x", "rows: 1"))
    assert host.choose("x", known={"x": model.info.settings}).info == model.info


@pytest.mark.parametrize("line", ["{", "[]", '{"format": 2}', '{"txet": "a"}', '{"text": "a", "turn": "1"}'])
def test_a_bad_line_is_named(host, line):
    Path("r.jsonl").write_text(f'{{"text": "Fine."}}\n{line}')
    with pytest.raises(UsageError, match=r"r\.jsonl:2: "):
        host.choose("recorded/r.jsonl")


def test_the_schema_describes_the_lines():
    schema = json.loads((Path(harness.__file__).parent / "schemas" / "replies.json").read_text())
    valid = jsonschema.Draft202012Validator(schema).is_valid
    assert all(map(valid, LINES))
    assert not valid({"when": "no reply"})
