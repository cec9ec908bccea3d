"""What each provider documents and the others do not."""

import json

import msgspec
import pytest

from harness.base.conversation import Answered, Call, Observed, Said
from harness.edits.judge import Judge, Question
from harness.models import prices, served
from harness.models.interface import ContextOverflow, ModelError, Outage
from tests.support import providers
from tests.support.wire import THOUGHT, Raw, Say, events

NAMES = {
    "Anthropic": "anthropic/claude-opus-5-5",
    "Responses": "openai/gpt-5.6",
    "Gemini": "gemini/gemini-3.5-flash",
    "DeepSeek": "deepseek/deepseek-v4-pro",
    "OpenRouter": "openrouter/anthropic/claude-opus-5",
    "Groq": "groq/openai/gpt-oss-120b",
    "Mistral": "mistral/mistral-large-latest",
}
FOREIGN = Answered("", (Call("call_of_another", "1"),), "another/model")


@pytest.fixture
def hosted(host, serve):
    """A provider's server and its model, reached as a user with a key reaches it."""

    def start(kind, name=None, pages=None, **settings):
        server, name = serve(getattr(providers, kind)), name or NAMES[kind]
        server.pages |= pages or {}
        stem = name.partition("/")[0].upper()
        environ = {f"{stem}_API_KEY": "a-key", f"{stem}_BASE_URL": server.url}
        return server, host.open(name, environ, **{"retries": 1, **settings})

    return start


@pytest.fixture(params=["whole", "streamed"])
def watch(request):
    return {"on_text": lambda _: None} if request.param == "streamed" else {}


def go_on(host, model, turns, **more):
    """The conversation, with the model's next reply and its results."""
    turn = host.ask(model, *turns, **more).turn
    return [*turns, turn, *([Observed(call.id, "done") for call in turn.calls] or [Said("More.")])]


def sent_back(server):
    return [signature in json.dumps(server.requests[-1]) for signature in server.signatures]


def test_claudes_blocks_go_back_whole_and_in_order(host, hosted, watch):
    server, model = hosted("Anthropic")
    server.script(Say("First.", ("a", "b"), thinks=True), Say("Done."))
    go_on(host, model, go_on(host, model, [Said("Go.")], **watch))
    kinds = [block["type"] for block in server.requests[-1]["messages"][1]["content"]]
    assert kinds == ["thinking", "text", "tool_use", "thinking", "text", "tool_use"]


@pytest.mark.parametrize("via", [None, "litellm"])
@pytest.mark.parametrize("change", ["summary", "system"])
def test_claudes_thinking_is_left_out_once_its_prefix_has_changed(host, hosted, change, via):
    server, model = hosted("Anthropic", via=via)
    server.otherwise = Say(cells=("1",), thinks=True)
    turns = go_on(host, model, [Said("Go.")])
    turns[0], system = (Said("A summary."), "Be brief.") if change == "summary" else (turns[0], "Be kind.")
    go_on(host, model, go_on(host, model, turns, system=(system,)), system=(system,))
    assert sent_back(server)[:2] == [False, True]
    assert not server.refused


def test_thinking_that_claude_refuses_is_forgotten_once_and_in_that_conversation_only(host, hosted):
    server, model = hosted("Anthropic")
    server.otherwise = Say(cells=("1",), thinks=True)
    other = go_on(host, model, [Said("Go.")])
    turns = go_on(host, model, go_on(host, model, [Said("Go.")]))
    turns[2] = msgspec.structs.replace(turns[2], text="changed behind our back")
    go_on(host, model, go_on(host, model, turns))
    assert sent_back(server)[1:4] == [False, False, True]
    assert ["different conversation" in words for words in server.refused] == [True]
    go_on(host, model, other)
    assert sent_back(server)[0]


def test_reasoning_that_openai_cannot_read_is_forgotten(host, hosted):
    server, model = hosted("Responses")
    server.otherwise = Say("Looking.", ("1",), thinks=True)
    turns = go_on(host, model, [Said("Go.")])
    server.signatures.clear()  # as after a change of key
    go_on(host, model, go_on(host, model, turns))
    assert len(server.refused) == 1
    assert sent_back(server)[0]


@pytest.mark.parametrize("kind", ["Anthropic", "Responses"])
def test_a_reply_that_the_first_release_stored_still_goes_back(host, hosted, kind):
    server, model = hosted(kind)
    server.script(Say("Done."))
    blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": "b2xk"}]
    native = {"message": {"thinking_blocks": blocks, "reasoning_items": [{"id": "rs_1"}]}}
    turn = Answered("Looking.", (Call("toolu_1", "1"),), NAMES[kind], native)
    assert host.ask(model, Said("Go."), turn, Observed("toolu_1", "1")).turn.text == "Done."
    assert not server.refused


@pytest.mark.parametrize(
    ("kind", "name", "thinking", "sent"),
    [
        ("Anthropic", "anthropic/claude-haiku-4-5", None, True),
        ("Anthropic", "anthropic/claude-haiku-4-5", "high", False),
        ("Anthropic", "anthropic/claude-opus-5", "off", False),
        ("Anthropic", "anthropic/claude-opus-5-5", "off", False),
        ("Responses", "openai/gpt-5.6", None, False),
    ],
)
def test_a_temperature_is_sent_only_where_it_is_taken(host, hosted, kind, name, thinking, sent):
    server, model = hosted(kind, name, thinking=thinking, temperature=0.2)
    server.script(Say("Hi."))
    host.ask(model)
    assert ("temperature" in server.requests[0]) == sent
    assert server.refused == []


def test_openais_items_go_back_whole(host, hosted, watch):
    server, model = hosted("Responses")
    server.script(Say("Looking.", ("a", "b"), thinks=True), Say("Done."))
    go_on(host, model, go_on(host, model, [Said("Go.")], **watch))
    assert server.requests[-1]["input"][1:5] == [item for item, _ in server.written.values()][:4]


def test_a_gateway_that_asks_for_responses_gets_them(host, serve):
    server = serve(providers.Responses)
    server.pages["/v1/chat/completions"] = server.error(400, "To use function tools, use /v1/responses.")
    server.script(Say("Hi."))
    assert host.ask(host.open("our-alias", base_url=server.url)).turn.text == "Hi."


def test_a_gateway_without_responses_gets_chat_completions(host, serve):
    server = serve(providers.OpenAI)
    server.script(Say("Hi."))
    assert host.ask(host.open("gpt-5", base_url=server.url)).turn.text == "Hi."
    with pytest.raises(ModelError, match="needs OpenAI's Responses"):
        host.ask(host.open("gpt-5.6", base_url=server.url))


def test_deepseek_gets_reasoning_back_in_every_reply(host, hosted, watch):
    server, model = hosted("DeepSeek")
    server.script(Say("Hello.", thinks=True), Say(cells=("1",)), Say("Done."))
    turns = [Said("Go."), FOREIGN, Observed("call_of_another", "1")]
    for _ in range(3):
        turns = go_on(host, model, turns, **watch)
    assert sent_back(server) == [True]
    assert server.refused == []


def test_a_server_that_wants_reasoning_everywhere_loses_none(host, serve):
    server = serve(providers.DeepSeek)
    server.otherwise = Say(cells=("1",), thinks=True)
    model, turns = (
        host.open("kimi", base_url=server.url),
        [Said("Go."), FOREIGN, Observed("call_of_another", "")],
    )
    go_on(host, model, go_on(host, model, turns))
    assert sent_back(server)[0] is True
    assert len(server.refused) == 1


def test_reasoning_that_one_conversation_must_leave_out_still_goes_back_in_another(host, serve):
    server = serve(providers.VLLM)
    server.otherwise = Say(cells=("1",), thinks=True)
    model = host.open("m", base_url=server.url)
    one, other = go_on(host, model, [Said("Go.")]), go_on(host, model, [Said("Go.")])
    server.script(server.error(400, "property 'reasoning' is unsupported"))
    go_on(host, model, go_on(host, model, one))
    assert not any(sent_back(server))
    go_on(host, model, other)
    assert sent_back(server)[1]


def test_openrouters_reasoning_goes_back_whole_and_its_cost_is_used(host, hosted, watch):
    server, model = hosted("OpenRouter")
    server.otherwise = Say(cells=("1",), thinks=True)
    reply = host.ask(model, *go_on(host, model, [Said("Go.")], **watch), **watch)
    assert sent_back(server)[0] is True
    assert server.refused == []
    assert reply.usage.cost_usd == 0.00125


@pytest.mark.parametrize("text", ["", "I will now"])
@pytest.mark.parametrize("end", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"])
def test_gemini_is_told_of_its_malformed_call(host, hosted, watch, text, end):
    server, model = hosted("Gemini")
    server.otherwise = Say(text, end=end)
    assert "malformed" in host.ask(model, **watch).problem


@pytest.mark.parametrize(
    ("kind", "end"),
    [
        ("DeepSeek", "insufficient_system_resource"),
        ("OpenRouter", "error"),
        ("Mistral", "error"),
        ("Gemini", "MALFORMED_RESPONSE"),
        ("Responses", "failed"),
        ("Anthropic", "schema_enforcement_failed"),
    ],
)
def test_a_generation_that_broke_is_asked_for_again(host, hosted, watch, kind, end):
    server, model = hosted(kind)
    server.script(Say("The answer is", end=end), Say("Whole."))
    assert host.ask(model, **watch).turn.text == "Whole."


@pytest.mark.parametrize("kind", ["Anthropic", "Responses", "OpenRouter"])
def test_an_error_inside_a_stream_is_retried(host, hosted, kind):
    server, model = hosted(kind)
    server.script(events([{"type": "error", "error": {"message": "Overloaded"}}]), Say("Whole."))
    assert host.ask(model, on_text=print).turn.text == "Whole."


def test_geminis_delay_is_waited_for(host, hosted, watch, monkeypatch):
    monkeypatch.setattr(served, "LONGEST_WAIT", 44)
    server, model = hosted("Gemini")
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "45s"}]
    server.script(
        Raw(429, {"error": {"code": 429, "message": "Quota.", "details": details}}), Say("Too soon.")
    )
    with pytest.raises(Outage, match="1 attempt "):
        host.ask(model, **watch)


def test_a_call_that_groq_cannot_parse_is_told_to_the_model(host, hosted):
    server, model = hosted("Groq")
    server.script(Raw(400, {"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}}))
    assert "malformed" in host.ask(model).problem


def test_the_output_limit_fits_groqs_minute_until_the_conversation_does_not(host, hosted):
    server, model = hosted("Groq")
    server.tokens_a_minute, server.otherwise = 8000, Say("Hi.")
    assert [host.ask(model, Said("word " * words)).turn.text for words in (1, 3000)] == ["Hi."] * 2
    assert len(server.refused) == 1
    with pytest.raises(ContextOverflow):
        host.ask(model, Said("word " * 6400))


def test_mistral_takes_words_after_a_result_and_another_models_calls(host, hosted):
    server, model = hosted("Mistral")
    server.script(Say("Done."))
    assert (
        host.ask(model, Said("Go."), FOREIGN, Observed("call_of_another", ""), Said("Hurry.")).problem is None
    )
    assert "Hurry." in json.dumps(server.requests[-1]["messages"][-1])


def test_thinking_off_reaches_a_local_servers_chat_template(host, serve):
    server = serve(providers.VLLM)
    server.script(Say("Hi."))
    host.ask(host.open("SmolLM3-3B", base_url=server.url, thinking="off"))
    assert server.requests[0]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("window", [None, 32_768])
def test_ollamas_cut_is_noticed_behind_its_openai_address(host, serve, window):
    server = serve(providers.VLLM)
    server.pages["/api/version"] = {"version": "0.20.0"}
    server.script(Say("Hi.", read=2048))
    with pytest.raises(ContextOverflow, match="Ollama read"):
        host.ask(host.open("hf.co/a/b", base_url=server.url, context_window=window), Said("word " * 5000))


ROUTED = {"id": "new/model", "context_length": 300_000, "pricing": {"prompt": "0.000002", "completion": "0"}}
ROUTED["architecture"] = {"input_modalities": ["text", "image"]}


@pytest.mark.parametrize(
    ("kind", "name", "pages"),
    [
        ("Anthropic", "anthropic/claude-opus-9", {"/v1/models/claude-opus-9": {"max_input_tokens": 300_000}}),
        ("Gemini", "gemini/gemini-9-pro", {"/v1beta/models/gemini-9-pro": {"inputTokenLimit": 300_000}}),
        ("OpenRouter", "openrouter/new/model", {"/v1/models": {"data": [ROUTED]}}),
    ],
)
def test_a_model_newer_than_the_table_is_asked_about(hosted, kind, name, pages):
    info = hosted(kind, name, pages)[1].info
    assert info.context_window == 300_000
    assert info.vision is True
    assert info.price.input > 0


@pytest.mark.parametrize(
    ("kind", "name"), [("Anthropic", "anthropic/claude-opus-9"), ("Responses", "openai/gpt-9")]
)
def test_a_model_that_nobody_lists_has_its_familys_figures_and_says_so(host, hosted, kind, name):
    server, model = hosted(kind, name, thinking="high")
    kin = prices.nearest(*name.split("/"))
    assert model.info.price == prices.listing(kin).price
    assert f"as {kin} has" in host.notices[0]
    server.script(Say("Hi."))
    assert host.ask(model).turn.text == "Hi."
    assert server.refused == []


@pytest.mark.parametrize(("allowance", "room"), [(None, 16_384), (0.15, 4096)])
def test_a_judge_has_all_the_room_that_its_cap_can_pay_for(host, hosted, allowance, room):
    server, model = hosted("Anthropic")
    server.script(Say('{"reason": "Fine.", "passes": true}'))
    host.run(Judge(model, allowance).ask(Question("Judge it.", "This.", "passes")))
    assert server.requests[0]["max_tokens"] == room
