"""A whole run on each provider's strict server."""

import json
import os

import pytest

from harness.runtime.run import Run
from harness.service import operations as ops
from tests.support import providers
from tests.support.wire import Say

ROUTES = {
    "Anthropic": "anthropic/claude-opus-5-5",
    "Responses": "openai/gpt-5.6",
    "DeepSeek": "deepseek/deepseek-v4-pro",
    "OpenRouter": "openrouter/anthropic/claude-fable-5.2",
    "Groq": "groq/openai/gpt-oss-120b",
    "VLLM": "openai/qwen3",
    "Gemini": "gemini/gemini-3.5-flash",
    "Mistral": "mistral/mistral-large-latest",
    "Ollama": "ollama_chat/qwen3",
}
QUICK = {("Anthropic", True), ("Responses", False), ("DeepSeek", True), ("Gemini", False)}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
SHOW = f"import base64; display({{'image/png': base64.b64decode({PIXEL!r})}}, raw=True)"


class Worker:
    """Thinks, makes two calls, shows an image now and then, and gives an answer at every twentieth turn."""

    def __init__(self, server):
        self.server, self.turns, self.lost = server, 0, 0

    def __call__(self, body):
        text = json.dumps(body)
        if "You summarise the transcript" in text:
            return Say(f"A summary after {self.turns} turns.", read=len(text) // 3)
        self.lost += any(signature not in text for signature in self.server.signatures[-1:])
        self.turns += 1
        cells = (f"print('line ' * 100, {self.turns})", SHOW if self.turns % 15 == 5 else "pass")
        return Say(f"Turn {self.turns}.", cells * bool(self.turns % 20), thinks=True, read=len(text) // 3)


@pytest.mark.parametrize(
    ("kind", "streamed"),
    [
        pytest.param(kind, streamed, marks=() if (kind, streamed) in QUICK else pytest.mark.slow)
        for kind in ROUTES
        for streamed in (False, True)
    ],
)
def test_sixty_turns_with_calls_images_compaction_a_resume_and_a_fork(
    bench, serve, monkeypatch, kind, streamed
):
    monkeypatch.setattr(Run, "watched", streamed)
    server = serve(getattr(providers, kind))
    server.otherwise = worker = Worker(server)
    stem = ROUTES[kind].partition("/")[0].removesuffix("_chat").upper()
    environ = {**os.environ, f"{stem}_API_KEY": "a-key", f"{stem}_BASE_URL": server.url}
    price = {"input": 1, "output": 1}
    bench.configure(name=ROUTES[kind], base_url=None, context_window=16_000, vision=True, price=price)

    first = bench.run(environ=environ)
    resumed = bench.resume(first.run, "Go on.", environ=environ)
    fork = bench.client.call(ops.Fork(str(bench.folder), first.run))
    forked = bench.resume(fork, "And on.", environ=environ)

    assert [result.answer for result in (first, resumed, forked)] == ["Turn 20.", "Turn 40.", "Turn 60."]
    assert server.refused == []
    assert any(PIXEL in json.dumps(body) for body in server.requests)
    compactions = bench.events(fork, "compacted")
    assert any(event.kept for event in compactions)
    # Claude's thinking must be left out after a summary. Any other's must go back while its turn is kept.
    assert worker.lost == sum("claude" in ROUTES[kind] or not event.kept for event in compactions)
