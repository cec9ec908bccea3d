"""What every client must do, against servers that speak each provider's format."""

import asyncio
import json
import traceback
from dataclasses import replace

import pytest

from harness.base.conversation import Answered, Call, Image, Observed, Said
from harness.base.run_settings import Price
from harness.models.interface import ContextOverflow, ModelError, Outage, Request
from tests.support.providers import VLLM, Anthropic, Gemini, Ollama, Responses
from tests.support.wire import DROP, SILENCE, THOUGHT, Say, events

ROUTES = {
    "direct": (VLLM, "openai/qwen3", None),
    "litellm": (VLLM, "openai/qwen3", "litellm"),
    "anthropic": (Anthropic, "anthropic/claude-opus-5", None),
    "responses": (Responses, "openai/gpt-5.6", None),
    "gemini": (Gemini, "gemini/gemini-3.5-flash", None),
    "ollama": (Ollama, "ollama/qwen3", None),
}
SIGNATURE = "c2lnbmVkIGJ5IGFub3RoZXI="
PIXEL = Image(
    "image/png",
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==",
)
KEY = "sk-the-clients-own-key"


def only(*names):
    return pytest.mark.parametrize("route", names, indirect=True)


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


@pytest.fixture
def server(route, serve):
    return serve(route[0])


@pytest.fixture
def opened(route, server, host):
    def open_with(**settings):
        settings = {"base_url": server.url, "via": route[2], "api_key_env": "MY_KEY", "retries": 2} | settings
        return host.open(route[1], {"MY_KEY": KEY}, **settings)

    return open_with


@pytest.fixture(params=["whole", "streamed"])
def watch(request):
    return {"on_text": lambda _: None} if request.param == "streamed" else {}


def results(turn):
    return [Observed(call.id, "done") for call in turn.calls]


def test_a_reply_streams_only_when_someone_watches(host, server, opened):
    server.script(Say("Hello, wörld."), Say("Hello, wörld."))
    seen = []
    replies = [host.ask(opened()), host.ask(opened(), on_text=seen.append)]
    assert [reply.turn.text for reply in replies] == ["".join(seen)] * 2 == ["Hello, wörld."] * 2
    assert not server.requests[0].get("stream")
    assert all(reply.seconds > 0 and not reply.problem for reply in replies)


def test_calls_come_in_order_and_go_back_with_their_signatures(host, server, opened, watch):
    server.script(Say("First.", ("a = 1", "print(a)"), thinks=True), Say("One."))
    model = opened(thinking="low")
    turn = host.ask(model, **watch).turn
    assert [(call.code, call.problem) for call in turn.calls] == [("a = 1", None), ("print(a)", None)]
    turn = replace(turn, native=json.loads(json.dumps(turn.native)))
    assert host.ask(model, Said("Go."), turn, *results(turn), **watch).turn.text == "One."
    assert not server.refused
    assert all(signature in json.dumps(server.requests[1]) for signature in server.signatures)


@only("direct", "anthropic", "responses", "gemini")
def test_the_servers_refuse_an_unpaired_call(host, server, opened):
    server.script(Say(cells=("1", "2"), thinks=True), Say("Never."))
    turn = host.ask(opened(thinking="low")).turn
    with pytest.raises(ModelError, match="refused the request"):
        host.ask(opened(thinking="low"), Said("Go."), turn, results(turn)[0])


def test_another_models_signatures_are_dropped(host, server, opened):
    server.script(Say("Fine."))
    native = {
        "message": {"thinking_blocks": [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}]},
        "calls": {"call_a": {"id": f"x__thought__{SIGNATURE}"}},
    }
    turn = Answered("", (Call("call_a", "1"),), "another/model", native)
    assert host.ask(opened(thinking="high"), Said("Go."), turn, *results(turn)).turn.text == "Fine."
    assert SIGNATURE not in json.dumps(server.requests)


@pytest.mark.parametrize("vision", [True, False])
def test_an_untidy_conversation_is_valid(host, server, opened, vision):
    server.script(Say("Fine."))
    turn = Answered(" ", (Call("call_a", "show()"), Call("call_b", "pass")))
    turns = [Said("One \ud83d"), Said("Two"), Answered(""), Said(""), turn]
    turns += [Observed("call_a", "", (PIXEL,)), Said("Hurry."), Observed("call_b", "")]
    assert host.ask(opened(vision=vision), *turns, tool=False).turn.text == "Fine."
    sent = json.dumps(server.requests[0])
    assert (PIXEL.data in sent) == vision
    assert ("cannot see images" in sent) == (not vision)
    assert "Hurry." in sent


def test_a_reply_cut_by_the_limit_runs_nothing(host, server, opened, watch):
    server.script(Say(cells=("half_of_it(",), end="length"))
    reply = host.ask(opened(max_output_tokens=10), **watch)
    assert reply.turn.calls == ()
    assert "output limit" in reply.problem


@only("direct", "litellm")
@pytest.mark.parametrize("end", ["stop", "tool_calls"])
def test_a_complete_call_is_acted_on_even_if_the_reply_says_stop(host, server, opened, watch, end):
    server.script(Say(cells=("whole()",), end=end))
    reply = host.ask(opened(), **watch)
    assert [call.code for call in reply.turn.calls] == ["whole()"]
    assert reply.problem is None


def test_a_stream_with_no_end_is_asked_for_again(host, server, opened):
    server.script(Say("Now", ("cut",), end=None), Say(cells=("whole",)))
    assert [call.code for call in host.ask(opened(), on_text=lambda _: None).turn.calls] == ["whole"]


def test_an_empty_reply_is_a_problem(host, server, opened, watch):
    server.script(Say())
    assert "empty" in host.ask(opened(), **watch).problem


def test_passing_faults_are_retried_and_then_are_an_outage(host, server, opened):
    server.script(server.error(429, "Slow down"), DROP, Say("At last."), *[server.error(503, "Busy")] * 4)
    assert host.ask(opened()).turn.text == "At last."
    with pytest.raises(Outage, match=r"3 attempts.*Busy"):
        host.ask(opened())
    assert len(server.requests) == 6


def test_a_retry_after_too_long_to_wait_for_is_an_outage_at_once(host, server, opened):
    server.script(server.error(429, "Slow down", Retry_After="3600"), Say("Too soon."))
    with pytest.raises(Outage, match=r"1 attempt "):
        host.ask(opened())


@only("direct", "litellm")
def test_a_silent_server_times_out(host, server, opened):
    server.script(SILENCE)
    with pytest.raises(Outage, match=r"(?i)timeout|timed out"):
        host.ask(opened(timeout=0.2, retries=0))


@only("direct", "litellm")
def test_a_request_can_be_cancelled(host, server, opened):
    server.script(SILENCE)

    async def cancelled(model):
        task = asyncio.create_task(model.complete(Request((), [Said("Go.")])))
        await asyncio.to_thread(server.asked.wait)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert host.run(cancelled(opened()))


@pytest.mark.parametrize(
    ("status", "message", "setting"),
    [
        (401, f"Bad key {KEY}", "MY_KEY"),
        (403, "Forbidden", "MY_KEY"),
        (404, "No such thing", "--model"),
        (429, "insufficient_quota", "no credit"),
        (400, "Your credit balance is too low", "no credit"),
    ],
)
def test_a_refusal_is_not_retried_and_names_the_setting(host, server, opened, status, message, setting):
    server.script(server.error(status, message))
    with pytest.raises(ModelError, match=setting) as caught:
        host.ask(opened())
    assert type(caught.value) is ModelError
    assert len(server.requests) == 1
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_an_overflow_is_told_apart(host, server, opened, watch):
    server.script(server.error(400, server.overflow))
    with pytest.raises(ContextOverflow):
        host.ask(opened(), **watch)


@only("direct", "litellm", "anthropic", "responses", "gemini")
def test_cached_tokens_count_as_input_and_cost_less(host, server, opened, watch):
    server.script(Say("Hi.", read=1000, cached=800))
    reply = host.ask(opened(price=Price(10, 100, cached=1)), **watch)
    assert (reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens) == (1000, 800, 10)
    assert reply.usage.cost_usd == pytest.approx((200 * 10 + 800 * 1 + 10 * 100) / 1e6)
    assert "800" in json.dumps(reply.raw_usage)


@only("direct", "litellm", "ollama")
def test_with_no_known_price_the_cost_is_unknown(host, server, opened):
    server.script(Say("Hi."))
    assert host.ask(opened()).usage.cost_usd is None
    assert server.requests[0]["model"] == "qwen3"


def test_only_the_named_key_of_the_callers_environment_is_sent(host, route, server, opened, monkeypatch):
    keys = dict.fromkeys(
        ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OLLAMA_API_KEY"), "secret"
    )
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    server.script(Say("Hi."), Say("Hi."))
    host.ask(opened())
    host.ask(host.open(route[1], keys, base_url=server.url, via=route[2]))
    assert KEY in str(server.headers[0])
    assert KEY not in str(server.headers[1])
    assert "secret" not in str(server.headers)


def test_a_schema_reaches_the_provider(host, server, opened, watch):
    server.script(Say('{"n": 1}'))
    schema = {"type": "object", "properties": {"tally": {"type": "integer"}}, "required": ["tally"]}
    assert host.ask(opened(), tool=False, schema=schema, **watch).turn.text == '{"n": 1}'
    assert '"tally"' in json.dumps(server.requests[0])


@only("direct", "litellm")
@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [("ipython", '{"code": "1', "not valid JSON"), ("ipython", "[1]", "no string"), ("bash", "{}", "'bash'")],
)
def test_a_bad_call_says_why_and_goes_back_unchanged(host, server, opened, name, arguments, cause):
    server.script(server.with_calls(Say(), [(name, arguments, "functions.ipython:0")]), Say("Sorry."))
    turn = host.ask(opened()).turn
    assert cause in turn.calls[0].problem
    host.ask(opened(), Said("Go."), turn, *results(turn))
    sent = server.requests[1]["messages"][2]["tool_calls"][0]
    assert (sent["id"], sent["function"]) == ("functions.ipython:0", {"name": name, "arguments": arguments})


@only("direct", "litellm")
def test_a_looping_reply_is_a_problem(host, server, opened):
    head = {"id": "x", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    chunks = [{"delta": {"content": "and again "}}] * 150 + [{"delta": {}, "finish_reason": "stop"}]
    server.script(events({**head, "choices": [{"index": 0, **chunk}]} for chunk in chunks))
    assert "repeating" in host.ask(opened(), on_text=lambda _: None).problem


@only("anthropic")
def test_cache_markers_follow_the_stable_part_and_the_last_message(host, server, opened):
    server.script(Say("Hi."), Say("Hi."))
    turn = Answered("", (Call("call_a", "1"),))
    for turns in ([], [turn, *results(turn)]):
        host.ask(opened(), Said("Go."), *turns, system=("stable", "changing"))
        sent = server.requests[-1]
        assert ["cache_control" in part for part in sent["system"]] == [True, False]
        assert "cache_control" in sent["messages"][-1]["content"][-1]


@only("direct", "anthropic", "responses", "gemini", "ollama")
def test_thinking_levels_reach_the_provider(host, server, opened):
    server.script(Say("Hi."), Say("Hi."))
    for level in ("off", "high"):
        host.ask(opened(thinking=level))
    assert server.requests[0] != server.requests[1]


@only("anthropic")
@pytest.mark.parametrize("limit", [100, 2000, None])
def test_a_thinking_budget_fits_the_output_limit(host, server, limit):
    server.script(Say("Hi."))
    model = host.open("anthropic/claude-haiku-4-5", base_url=server.url, thinking="high")
    assert host.ask(model, max_output_tokens=limit).turn.text == "Hi."
    assert server.requests[0]["max_tokens"] == (limit or 16_384)


@only("ollama")
def test_ollama_gets_a_window_and_its_silent_cut_is_an_overflow(host, server, opened):
    server.pages["/api/show"] = {"model_info": {"qwen3.context_length": 4096}}
    server.script(Say("Hi.", read=3100), Say("Hi.", read=2048))
    assert host.ask(opened(), Said("word " * 3000)).turn.text == "Hi."
    assert server.requests[0]["options"]["num_ctx"] == 4096
    with pytest.raises(ContextOverflow, match="2,048 tokens"):
        host.ask(opened(), Said("word " * 5000))
