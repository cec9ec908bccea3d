"""The real download, converter and llama.cpp server, on a tiny random checkpoint from a loopback hub."""

import asyncio
import fcntl
import hashlib
import json
import os
import signal
from pathlib import Path

import pytest

from harness.base.conversation import Observed, Said
from harness.base.errors import UsageError
from harness.base.home import home
from harness.models.catalog import Models
from harness.models.embedded import model as embedded
from harness.models.embedded import weights
from harness.models.interface import ContextOverflow, ModelError
from tests.runtime.test_named_files import SMALL_PROMPT
from tests.support.wire import SILENCE, Raw, Wire

REVISION = "a" * 40
REAL = dict(os.environ)  # before the test's own home hides the models that are already here


def checkpoint():
    np = pytest.importorskip("numpy")
    shapes = {"model.embed_tokens": (49_152, 32), "model.norm": (32,)}
    shapes |= {f"model.layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")}
    shapes |= {f"model.layers.0.self_attn.{name}_proj": (32, 32) for name in "qkvo"}
    shapes |= {f"model.layers.0.mlp.{name}_proj": (32, 32) for name in ("gate", "up", "down")}
    index, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(0).normal(size=shape).astype("<f2").tobytes()
        span = [len(data), len(data) + len(values)]
        index[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": span}
        data += values
    head = json.dumps(index).encode()
    shown = [*range(33, 127), *range(161, 173), *range(174, 256), *range(256, 324)]  # the 256 bytes
    tokens = ["<|im_start|>", "<|im_end|>", *map(chr, shown), "ab"]
    tokens += [f"t{number}" for number in range(49_152 - len(tokens))]
    model = {"vocab": {token: number for number, token in enumerate(tokens)}, "merges": [["a", "b"]]}
    added = [{"id": number, "content": tokens[number], "special": True} for number in (0, 1)]
    config = {"model_type": "llama", "vocab_size": 49_152, "hidden_size": 32, "intermediate_size": 32}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "rope_theta": 1e4}
    config |= {"max_position_embeddings": 512, "rms_norm_eps": 1e-5, "bos_token_id": 0, "eos_token_id": 1}
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps({"model": model, "added_tokens": added}).encode(),
        "tokenizer_config.json": b"{}",
        "model.safetensors": len(head).to_bytes(8, "little") + head + data,
    }


@pytest.fixture
def hub(serve, tmp_path):
    pytest.importorskip("xllamacpp", exc_type=ImportError)
    server = serve(Wire)
    server.environ = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "HF_HUB_DISABLE_XET": "1"}
    server.environ |= {"HARNESS_MODELS": str(tmp_path / "models"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    server.kept = lambda: sorted(p.name for p in (tmp_path / "models").iterdir() if p.suffix != ".lock")

    def publish(repo, files):
        listed = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
        server.pages[f"/api/models/{repo}"] = {"id": repo, "sha": REVISION, "siblings": listed}
        for name, data in files.items():
            headers = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Repo-Commit": REVISION}
            server.pages[f"/{repo}/resolve/{REVISION}/{name}"] = Raw(200, data, headers)

    server.publish = publish
    yield server
    stop_servers()


def servers():
    return [json.loads(path.read_text()) for path in home().glob("cache/servers/*.json")]


def stop_servers():
    for server in servers():
        os.kill(server["pid"], signal.SIGKILL)
    wait_for_exit()


def wait_for_exit():
    for path in home().glob("cache/servers/*.lock"):
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)


def test_a_model_is_fetched_once_shared_restarted_and_left_to_exit(host, hub):
    hub.publish(weights.FALLBACK, checkpoint())
    model = host.open("local", hub.environ, context_window=512, max_output_tokens=4)
    said = "\n".join(host.notices)
    assert "Falling back" in said
    assert "download of 4 MB" in said
    assert model.info.settings.name == f"local/{weights.FALLBACK}"
    assert len(hub.kept()) == 1
    assert model.info.small
    assert model.info.fenced
    assert host.ask(model).usage.cost_usd == 0
    assert host.ask(model).usage.cached_tokens > 0
    with pytest.raises(ContextOverflow):
        host.ask(model, Said("word " * 600))

    (first,) = servers()
    hub.pages.clear()
    again = host.choose("x", hub.environ | {"HARNESS_MODEL_IDLE": "1"}, known={"x": model.info.settings})
    assert again.info == model.info
    assert servers() == [first]
    assert not host.run(host.models._connections.ask(first["url"].replace("/v1", "/props")))
    assert host.run(
        host.models._connections.ask(
            first["url"].replace("/v1", "/props"), headers={"Authorization": f"Bearer {first['key']}"}
        )
    )

    stop_servers()
    assert host.ask(again).usage.output_tokens == 4
    wait_for_exit()
    assert servers() == []


@pytest.mark.parametrize(
    ("silent", "stated"),
    [((), "of 2 MB"), (("listing",), "of 2 MB"), (("listing", "file"), "does not state")],
)
def test_the_size_is_stated_and_a_declined_download_gets_nothing(host, hub, silent, stated):
    hub.publish("some/model", {"m-Q8_0.gguf": b"G" * 3_000_000, "m-Q4_K_M.gguf": b"G" * 2_000_000})
    if "listing" in silent:
        hub.pages["/api/models/some/model"]["siblings"][1]["size"] = 0
    if "file" in silent:
        del hub.pages[f"/some/model/resolve/{REVISION}/m-Q4_K_M.gguf"]
    questions = []
    host.models = Models(confirm=lambda question: bool(questions.append(question)))
    with pytest.raises(ModelError, match="Nothing was downloaded"):
        host.choose("local/some/model", hub.environ)
    assert stated in questions[0]
    assert hub.kept() == []


def test_an_interrupted_download_leaves_nothing(host, hub):
    hub.publish("some/model", {"m.gguf": b"GGUF"})
    hub.pages[f"/some/model/resolve/{REVISION}/m.gguf"] = SILENCE

    async def interrupt():
        stated = asyncio.Event()
        task = asyncio.create_task(weights.obtain("some/model", hub.environ, lambda _: stated.set(), None))
        await stated.wait()
        assert hub.kept() == ["some--model.partial"]
        task.cancel()
        await asyncio.wait([task])

    host.run(interrupt())
    assert hub.kept() == []


def test_a_damaged_file_gets_its_cause(host, hub):
    Path("pointer.gguf").write_text("version 1")
    with pytest.raises(UsageError, match="not a GGUF file"):
        host.choose("local/pointer.gguf")
    Path("cut.gguf").write_text("GGUF")
    with pytest.raises(ModelError, match="could not serve"):
        host.choose("local/cut.gguf")


def test_a_missing_openmp_is_named_before_any_download(host, hub, monkeypatch, tmp_path):
    (tmp_path / "xllamacpp.py").write_text(
        "raise ImportError('libgomp.so.1: cannot open shared object file')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    embedded._require_loadable.cache_clear()
    with pytest.raises(ModelError, match="apt install libgomp1"):
        host.choose("local", hub.environ)
    assert hub.requests == []


def test_a_missing_extra_gets_the_install_command(host, monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda _: None)
    with pytest.raises(ModelError) as caught:
        host.choose("local")
    assert "[local]" in str(caught.value)


def test_the_small_prompt_is_short():
    assert len(SMALL_PROMPT) < 4 * 250


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_real_model_counts_the_errors_in_a_log(host, capsys):
    answers = []
    log = "".join(f"{'ERROR' if n % 37 == 0 else 'INFO'} request {n}\n" for n in range(200_000))
    names = {"context": log, "finish": answers.append}
    turns = [Said('How many lines of the log contain "ERROR"?')]
    turns.append(Said("The input is in the variable `context`: a str of 200,000 lines (3,894,296 bytes)."))
    try:
        model = host.choose("local", REAL)
        while not answers and len(turns) < 10:
            turns.append(turn := host.ask(model, *turns, system=(SMALL_PROMPT,)).turn)
            for call in turn.calls:
                exec(call.code, names)
                turns.append(Observed(call.id, capsys.readouterr().out))
            answers += [] if turn.calls else [turn.text]
    finally:
        stop_servers()
    assert "5406" in str(answers[0]).replace(",", "")
