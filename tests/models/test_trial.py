"""`harness doctor --model`."""

import base64
import json
import re
import zlib

import pytest

from tests.support import providers
from tests.support.shell import write
from tests.support.wire import Say


def repeats_the_ticket(body):
    return Say(re.search(r'"(\d{5})"', json.dumps(body))[1], read=5200, cached=5000)


def names_the_colour(body):
    png = base64.b64decode(re.search(r"iVBOR[\w+/=]+", json.dumps(body))[0])
    pixel = zlib.decompress(png[png.index(b"IDAT") + 4 :])[1:4]
    return Say(("Red", "Green", "Blue")[pixel.index(max(pixel))])


def tried(checkout, name, server):
    checks = checkout.json("doctor", "--model", name, "--base-url", server.url, expect=None).checks
    steps = ("call", "thinking", "image", "cache", "cost")
    return {each.name: (each.status, each.detail) for each in checks if each.name in steps}


def seeing(checkout, server):
    write(checkout.folder, {"harness.yaml": "models: {m: {name: openai/m, vision: true}}"})
    return tried(checkout, "m", server)


@pytest.mark.parametrize(
    ("kind", "name"), [("Anthropic", "anthropic/claude-opus-5-5"), ("Responses", "gpt-5.6")]
)
def test_a_model_that_does_everything_passes_and_its_cost_is_told(checkout, serve, kind, name):
    server = serve(getattr(providers, kind))
    server.script(Say(cells=("print(ticket(10))",), thinks=True), repeats_the_ticket, names_the_colour)
    found = tried(checkout, name, server)
    assert [name for name in found if found[name][0] == "ok"] == [
        "call",
        "thinking",
        "image",
        "cache",
        "cost",
    ]
    assert "$0.0" in found["cost"][1]


def test_what_was_not_seen_is_not_called_ok(checkout, serve):
    server = serve(providers.OpenAI)
    server.script(Say(cells=("1",)), Say("Something else."), Say("Mauve."))
    found = seeing(checkout, server)
    assert [status for status, _ in found.values()] == ["warning"] * 5


def test_a_refusal_fails_its_step_and_what_was_spent_is_still_told(checkout, serve):
    server = serve(providers.OpenAI)
    server.script(Say(cells=("1",)), repeats_the_ticket, server.error(400, "No images."))
    found = seeing(checkout, server)
    assert found["image"][0] == "failed"
    assert found["cost"][1].startswith("2 requests")
