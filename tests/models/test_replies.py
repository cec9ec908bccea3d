import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.base.conversation import Observed, Said
from harness.models import replies, served
from harness.models.interface import ContextOverflow
from harness.models.wire import Failure
from tests.support.providers import OpenAI
from tests.support.scripted import code
from tests.support.wire import Raw, Say


@pytest.mark.parametrize(
    ("text", "bare", "prose", "cells"),
    [
        ("Look:\r\n```Python\r\nx = 1\r\n```\r\n", False, "Look:", ["x = 1"]),
        ("```py\n!ls\n```\nthen\n```python\nb\n```", False, "then", ["!ls", "b"]),
        ("1. Run\n   ```python\n   if a:\n       b()\n   ```", False, "1. Run", ["if a:\n    b()"]),
        ("```python\nx = '''\n```\nhi\n```\n'''\n```", False, "", ["x = '''\n```\nhi\n```\n'''"]),
        ("```python\nprint(1)", False, "", ["print(1)"]),
        ("```json\n{}\n```", True, "```json\n{}\n```", []),
        ("print(1)", False, "print(1)", []),
        ("print(1)", True, "", ["print(1)"]),
        ("```\nfinish(3)\n```", True, "", ["finish(3)"]),
        ("42", True, "42", []),
        ("Paris (France)", True, "Paris (France)", []),
    ],
)
def test_code_is_told_from_prose(text, bare, prose, cells):
    assert replies.split(text, bare=bare) == (prose, cells)


@given(st.text("`\n'x=", max_size=30))
def test_any_cell_survives_its_fence(middle):
    cell = f"a{middle}b"
    assert replies.split(replies.fence(cell), bare=False) == ("", [cell])


def test_a_fenced_model_gets_no_tool_and_reads_output_as_the_user(host, model):
    model.script("<think>```python\nwrong()\n```</think>Counting.\n```python\nprint(2)\n```", "It is 2.")
    opened = host.open("m", base_url=model.url, actions="fenced")
    turn = host.ask(opened).turn
    assert [call.code for call in turn.calls] == ["print(2)"]
    assert (
        host.ask(opened, Said("Go."), turn, Observed(turn.calls[0].id, "2"), Said("Hurry.")).turn.calls == ()
    )
    asked = model.requests[1]
    assert "tools" not in asked
    assert "```python" in asked.system
    assert asked["messages"][2:] == [
        {"role": "assistant", "content": "Counting.\n```python\nprint(2)\n```"},
        {"role": "user", "content": "Output:\n2\n\nHurry."},
    ]


def test_a_plain_question_keeps_its_fences_as_text(host, model):
    model.script("```python\nx = 1\n```")
    turn = host.ask(host.open("m", base_url=model.url, actions="fenced"), tool=False).turn
    assert (turn.text, turn.calls) == ("```python\nx = 1\n```", ())


def test_ids_that_a_server_reuses_or_omits_become_unique(host, model):
    reply = code("1", "2", "3")
    for call, name in zip(reply["tool_calls"], ("call_0", "call_0", ""), strict=True):
        call["id"] = name
    model.script(reply, reply)
    opened = host.open("m", base_url=model.url)
    first = host.ask(opened).turn
    second = host.ask(opened, Said("Go."), first, *(Observed(call.id, "") for call in first.calls)).turn
    assert len({call.id for call in first.calls + second.calls}) == 6


def test_a_server_that_parses_past_arguments_is_not_lost_to_one_bad_call(host, serve):
    server = serve(OpenAI)
    server.script(server.with_calls(Say(), [("ipython", '{"code', "call_a")]))
    server.script(server.error(500, "Failed to parse tool call arguments as JSON"), Say("Sorry."))
    opened = host.open("m", base_url=server.url, retries=0)
    host.ask(opened, Said("Go."), host.ask(opened).turn, Observed("call_a", "bad"))
    sent = server.requests[2]["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(sent) == {"invalid": '{"code'}


def test_a_refused_parameter_is_changed_once_and_for_all(host, model):
    model.script((400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."), "Hi.", "Hi.")
    opened = host.open("m", base_url=model.url)
    host.ask(opened)
    host.ask(opened)
    assert ["max_completion_tokens" in asked for asked in model.requests] == [False, True, True]


@pytest.mark.parametrize("body", ["<html>", b"\xff", [], {"choices": []}, {"error": {"code": 502}}])
def test_a_200_that_is_no_reply_is_retried(host, serve, body):
    server = serve(OpenAI)
    server.script(Raw(200, body), Say("Hi."))
    assert host.ask(host.open("m", base_url=server.url)).turn.text == "Hi."


def test_a_streamed_cell_may_be_large(host, model):
    model.script(code("#" * 1_000_000))
    turn = host.ask(host.open("m", base_url=model.url), on_text=print).turn
    assert turn.calls[0].code == "#" * 1_000_000


@pytest.mark.parametrize(
    "message",
    [
        "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
        "Your input exceeds the context window of this model.",
        "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
        "Input is too long for requested model.",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "Please reduce the length of the messages or completion.",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "The number of tokens to keep from the initial prompt is greater than the context length",
    ],
)
def test_each_servers_overflow_is_recognised(host, model, message):
    model.script((400, message))
    with pytest.raises(ContextOverflow):
        host.ask(host.open("m", base_url=model.url))


def test_waits_grow_vary_and_honour_retry_after():
    waits = [served.pause(Failure("", 500), attempt) for attempt in (0, 3, 3, 5000)]
    assert waits[0] < waits[1] != waits[2] < waits[3] <= 45
    assert 7 <= served.pause(Failure("", 429, "7"), 0) < 9
    assert 60 < served.pause(Failure("", 429, formatdate(time.time() + 120, usegmt=True)), 0) < 150
    assert served.pause(Failure("", 429, "soon"), 0) < 1


CALL = {"function": {"name": "ipython", "arguments": {"code": "1"}}}
PLAIN = {"content": "", "tool_calls": [CALL]}
CHUNK = "data: " + json.dumps({"choices": [{"delta": PLAIN, "finish_reason": "stop"}]})


@pytest.mark.parametrize(
    "answer",
    [
        Raw(200, {"choices": [{"message": PLAIN}]}),
        Raw(200, f"{CHUNK}\r\n\r\ndata: [DONE]\r\n".encode()),
        Raw(200, CHUNK.encode(), {"Content-Type": "text/event-stream"}),
    ],
    ids=["no stream", "an unlabelled stream", "no last newline"],
)
def test_a_bare_server_with_no_usage_ids_or_models_is_understood(host, serve, answer):
    server = serve(OpenAI)
    server.script(answer)
    reply = host.ask(host.open("m", base_url=server.url, retries=0), on_text=print)
    assert [call.code for call in reply.turn.calls] == ["1"]
    assert reply.problem is None
    assert reply.usage.input_tokens
    assert reply.usage.output_tokens
