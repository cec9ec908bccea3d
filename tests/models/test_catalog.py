import asyncio
import gc
import subprocess
import sys
from dataclasses import replace

import pytest

from harness.base.errors import UsageError
from harness.base.run_settings import ModelSettings
from harness.models import prices, through_litellm
from harness.models.catalog import discover
from harness.models.direct import Connections, proxy_for
from harness.models.interface import MissingKey, ModelChoice, ModelError, Outage
from harness.models.providers import KEY_VARIABLES, PROVIDERS
from tests.support.providers import Anthropic, Ollama, OpenAI
from tests.support.wire import Say


@pytest.mark.parametrize("provider", [p for p in PROVIDERS.values() if p.default], ids=lambda p: p.default)
def test_a_key_alone_chooses_a_priced_model(host, provider):
    info = host.choose(environ={provider.keys[0]: "a-key"}).info
    assert (info.name, info.chosen_because) == (provider.default, f"{provider.keys[0]} is set")
    assert info.price.input > 0
    assert info.context_window > 100_000
    assert info.max_output_tokens <= 16_384
    assert provider.keys[0] in KEY_VARIABLES
    assert "a-key" not in repr(info)
    assert not info.local


def test_without_a_key_the_first_server_with_a_chat_model_is_chosen(host, serve):
    empty, server = serve(OpenAI), serve(OpenAI)
    server.pages["/v1/models"] = {
        "data": [{"id": "nomic-embed"}, {"id": "openai/oss", "max_model_len": 4000}]
    }
    server.script(Say("Hi."))
    model = host.choose(environ={"HARNESS_LOCAL_SERVERS": f"{empty.url}, {server.url}"})
    assert (model.info.context_window, model.info.max_output_tokens, model.info.local) == (4000, 1000, True)
    assert server.url in model.info.chosen_because
    host.ask(model)
    assert server.requests[0]["model"] == "openai/oss"
    again = host.choose("x", known={"x": model.info.settings})
    assert again.info == replace(model.info, chosen_because=None)


def test_ollama_is_spoken_to_in_its_own_protocol(host, serve):
    server = serve(Ollama)
    server.pages["/v1/models"] = {"data": [{"id": "hf.co/unsloth/qwen3:4b", "owned_by": "unsloth"}]}
    settings = host.choose(base_url=f"{server.url}/v1").info.settings
    assert (settings.name, settings.base_url) == ("ollama_chat/hf.co/unsloth/qwen3:4b", server.url)


def test_llama_cpp_is_asked_for_its_window(host, serve):
    server = serve(OpenAI)
    server.pages["/v1/models"] = {"data": [{"id": "m.gguf", "owned_by": "llamacpp"}]}
    server.pages["/props"] = {"default_generation_settings": {"n_ctx": 2048}}
    assert host.choose("anything", base_url=server.url).info.context_window == 2048


def test_the_embedded_model_is_the_last_choice(host):
    settings, because = host.run(discover(Connections(), None, {"HARNESS_LOCAL_SERVERS": ""}))
    assert settings.name == "local"
    assert "no local server" in because


def test_a_thousand_openings_share_one_model_and_environments_do_not(host, model):
    async def many():
        return await asyncio.gather(*(host.models.open(ModelChoice("m", {}, model.url)) for _ in range(1000)))

    opened = host.run(many())
    assert len(set(map(id, opened))) == 1
    assert opened[0].info.context_window == 32_768
    assert host.choose("m", {"OTHER": "1"}, base_url=model.url) is not opened[0]


def test_a_key_in_the_hosts_own_environment_is_not_used(host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-daemons")
    with pytest.raises(MissingKey, match="ANTHROPIC_API_KEY is not set"):
        host.choose("claude-opus-5")


def test_a_providers_address_comes_from_the_callers_environment(host, serve):
    server = serve(Anthropic)
    server.script(Say("Hi."))
    environ = {"ANTHROPIC_API_KEY": " mine\r\n", "ANTHROPIC_BASE_URL": server.url}
    assert host.ask(host.choose("anthropic/claude-opus-5", environ)).usage.cost_usd > 0
    assert server.headers[0]["x-api-key"] == "mine"


def test_a_key_command_runs_again_when_its_key_expires(host, model):
    model.script(401, "Hi.")
    command = "test -e asked && echo second || { : > asked; echo first; }"
    host.ask(host.open("m", base_url=model.url, api_key_command=command))
    assert [asked.headers["Authorization"] for asked in model.requests] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize("url", ["localhost:8080", "http://", "http://h:port/v1", "http://me:secret@h/v1"])
def test_a_bad_base_url_is_refused(host, url):
    with pytest.raises(UsageError, match="base URL") as caught:
        host.choose("m", base_url=url)
    assert "secret" not in str(caught.value)


def test_an_unknown_name_says_what_names_look_like(host):
    with pytest.raises(ModelError, match="PROVIDER/NAME"):
        host.choose("wroker")


def test_an_outage_goes_to_the_fallback_and_never_round_in_a_circle(host, model):
    known = {
        "a": ModelSettings("first", model.url, retries=0, fallback="b"),
        "b": ModelSettings("second", model.url, retries=0, fallback="a"),
    }
    model.script(500, "Here.", 500, 500)
    assert host.ask(host.choose("a", known=known)).turn.model == "second"
    assert "Falling back to second" in host.notices[0]
    with pytest.raises(Outage, match="second"):
        host.ask(host.choose("a", known=known))


def test_a_long_prompt_is_billed_at_the_dearer_rate(host, serve):
    server = serve(OpenAI)
    server.script(Say("Hi.", read=300_000))
    _, dear = prices.listing("openai/gpt-5.4").tiers[0]
    usage = host.ask(host.choose("openai/gpt-5.4", base_url=server.url)).usage
    assert usage.cost_usd == pytest.approx((300_000 * dear.input + 10 * dear.output) / 1e6)


def test_a_proxy_is_for_other_machines_only():
    environ = {
        "HTTPS_PROXY": "http://proxy.test",
        "http_proxy": "http://proxy.test",
        "NO_PROXY": ".inner.test",
    }
    urls = ("https://outer.test/v1", "https://a.inner.test/v1", "http://127.0.0.1:1/v1")
    assert [proxy_for(url, environ) for url in urls] == ["http://proxy.test", None, None]


def test_the_direct_client_knows_prices_without_importing_litellm(model):
    model.script("Hi.")
    program = f"""
import asyncio, sys
from harness.models.catalog import Models
from harness.models.interface import ModelChoice, Request
assert "aiohttp" not in sys.modules
async def main(models):
    model = await models.open(ModelChoice("openai/gpt-5.4", {{}}, {model.url!r}))
    assert (await model.complete(Request((), []))).usage.cost_usd > 0
    await models.close()
asyncio.run(main(Models()))
assert "litellm" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("collecting", [True, False])
def test_a_failed_import_of_litellm_leaves_the_collector_as_it_was(monkeypatch, collecting):
    monkeypatch.setitem(sys.modules, "litellm", None)
    monkeypatch.setattr(through_litellm, "_library", None)
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(ImportError):
            asyncio.run(through_litellm.load())
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_the_private_parts_of_litellm_that_save_time_are_still_there():
    """The client works without them, so no other test would notice an upgrade that moves one."""
    litellm = asyncio.run(through_litellm.load())
    assert set(through_litellm.LATE_IMPORTS) <= sys.modules.keys()
    with through_litellm.unlogged():
        assert litellm.utils.is_internal_call.get()
