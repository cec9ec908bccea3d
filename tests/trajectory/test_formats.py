import json
import os
from unittest import mock

import atif
import nbformat
from markdown_it import MarkdownIt

from harness.features.other_agents import read_foreign
from tests.support.mcp_server import PIXEL
from tests.support.scripted import code
from tests.support.shell import harness

SECRET = "words-of-a-key"
ESCAPE = "```\n````\r# Escaped\n<script>alert(1)</script>\n~~~\x1b[2J"


def exported(bench, form):
    return bench.call("show", "--format", form).stdout


def test_a_run_and_its_child_are_exported_validly_and_without_secrets(bench, model, tmp_path):
    picture = f"import base64, IPython.display as d; d.display(d.Image(base64.b64decode({PIXEL!r})))"
    cells = [f"print({ESCAPE!r}, {SECRET!r})", picture, "1 / 0", "await (await rlm('Help.')).result()"]
    model.script(code(*cells), code("finish(7)"), f"{ESCAPE} {SECRET}")
    result = bench.run(f"Use {SECRET}.")
    with mock.patch.dict(os.environ, SHOP_TOKEN=SECRET):
        texts = {name: exported(bench, name) for name in ("atif", "ipynb", "md")}
    for text in texts.values():
        assert SECRET not in text
        assert "[redacted SHOP_TOKEN]" in text
        assert "\x1b" not in text
        assert PIXEL in text

    document = atif.Trajectory.model_validate_json(texts["atif"])
    (child,) = document.subagent_trajectories
    assert [step.source for step in document.steps] == ["system", "user", "agent", "agent"]
    assert [call.arguments["code"] for call in document.steps[2].tool_calls][1:] == cells[1:]
    assert (
        document.steps[2].observation.results[3].subagent_trajectory_ref[0].trajectory_id
        == child.trajectory_id
    )
    assert child.extra["answer"] == 7
    assert document.final_metrics.total_prompt_tokens == result.usage.input_tokens

    nbformat.validate(json.loads(texts["ipynb"]))
    ran = [cell for cell in nbformat.reads(texts["ipynb"], 4).cells if cell.cell_type == "code"]
    assert ran[1].outputs[-1].data["image/png"] == PIXEL
    assert "ZeroDivisionError" in ran[2].outputs[0].evalue

    page = MarkdownIt().render(texts["md"])
    assert "<script>" not in page
    assert "<h1>Escaped" not in page
    assert page.count("<img") == 1
    assert page.count("<h1>") == 2
    assert "finish(7)" in page

    saved = tmp_path / "run.json"
    harness("show", "last", "--format", "atif", "-o", saved, "-H", bench.folder, env={"SHOP_TOKEN": SECRET})
    assert SECRET not in saved.read_text()
    again = read_foreign(saved).events
    assert [e.text for e in again if e.type == "message" and e.source == "user"] == [
        "Use [redacted SHOP_TOKEN]."
    ]
    assert [e.status for e in again if e.type == "cell_finished"] == ["ok", "ok", "error", "ok", "ok"]

    own = read_foreign(bench.store.path(result.run))
    assert (own.id, own.events) == (result.run, tuple(bench.events(result.run)))


def test_a_run_with_no_steps_is_still_valid(bench):
    bench.run(None)
    assert len(atif.Trajectory.model_validate_json(exported(bench, "atif")).steps) == 1
    nbformat.validate(json.loads(exported(bench, "ipynb")))
