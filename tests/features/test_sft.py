"""`export --to sft`, of a scripted model's runs."""

import json
import stat
from pathlib import Path

import pytest

from harness.service import operations as ops
from tests.proof.evals.rig import case, suite
from tests.support.scripted import code
from tests.support.shell import harness, write


def exported(bench):
    harness("export", "--to", "sft", "good.jsonl", "-H", bench.folder)
    return [json.loads(line) for line in Path("good.jsonl").read_text().splitlines()]


def test_only_runs_known_to_be_good_are_written_and_never_a_holdout(bench, model):
    bench.configure(files=case("seen", "Train.") | case("unseen", "Holdout.", split="holdout"))
    model.otherwise = "yes"
    (holdout,) = (each.run for each in suite(bench).attempts if each.split == "holdout")
    for run in (holdout, bench.client.call(ops.Fork(str(bench.folder), holdout)), bench.run("Liked.").run):
        bench.call("rate", run, "good")
    bench.run("Unchecked.")
    bench.run("Checked.", until=("true",))
    bench.run("Failed.", until=("false",))
    bench.call("rate", bench.run("Disliked.", until=("true",)).run, "bad")
    tasks = [chat["messages"][1]["content"].partition(".")[0] for chat in exported(bench)]
    assert sorted(tasks) == ["Checked", "Liked", "Train"]


def test_a_chat_has_redacted_tool_calls_and_ends_where_it_was_rated(bench, model):
    write(bench.workspace, {".env": "DB_PASSWORD=Tr0ub4dor&3xyz\n"})
    model.script(code("print(open('.env').read())"), "Read.", "Unrated.")
    run = bench.run().run
    bench.call("rate", run, "good")
    bench.resume(run, "More.")
    (chat,) = exported(bench)
    _, _, call, result, answer = chat["messages"]
    assert call["tool_calls"][0]["function"]["arguments"] == {"code": "print(open('.env').read())"}
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]
    assert result["content"] == "DB_PASSWORD=[redacted DB_PASSWORD]"
    assert answer == {"role": "assistant", "content": "Read."}
    assert stat.S_IMODE(Path("good.jsonl").stat().st_mode) == 0o600
    assert exported(bench) == [chat]


def test_another_file_is_not_replaced_and_no_empty_one_is_left(bench):
    Path("notes.txt").write_text("Mine.")
    flags = ("--to", "sft", "-H", bench.folder)
    assert "left alone" in harness("export", "notes.txt", *flags, expect=2).stderr
    assert "No run has passed" in harness("export", "new.jsonl", *flags, expect=2).stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"notes.txt": "Mine."}


@pytest.mark.slow
def test_a_real_chat_template_renders_a_small_models_run(bench, model):
    from huggingface_hub import hf_hub_download
    from jinja2.sandbox import SandboxedEnvironment

    bench.configure(small=True)
    model.script("```python\nprint(6 * 7)\n```", "```python\nfinish(42)\n```")
    bench.run(until=("true",))
    (chat,) = exported(bench)
    source = Path(hf_hub_download("HuggingFaceTB/SmolLM2-1.7B-Instruct", "tokenizer_config.json"))
    template = SandboxedEnvironment().from_string(json.loads(source.read_text())["chat_template"])
    assert "<|im_start|>assistant\n```python\nprint(6 * 7)" in template.render(**chat)
