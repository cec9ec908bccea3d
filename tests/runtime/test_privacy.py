"""What ran on a local model stays here unless a person says otherwise.

Both models are the scripted server on loopback. `far` only counts as remote, by `local: false`.
"""

import json
import os

import pytest

from harness import HarnessError
from harness.base.errors import UsageError
from harness.models import providers
from harness.models.direct import Direct
from harness.service import operations as ops
from tests.proof.evals.rig import case, suite
from tests.support.scripted import code
from tests.support.shell import commit, wait_for

ASKS = ["await llm('PRIVATE', model='far')", "await (await rlm('PRIVATE', model='far')).result()"]
AGENT = {"agents/expert.md": "---\ndescription: Knows.\nmodel: far\n---\nHelp.\n"}


@pytest.fixture
def configure(bench, model):
    def with_far(extra="", files=None, **worker):
        far = {"name": "openai/far", "base_url": model.url, "local": False}
        bench.configure(f"  far: {json.dumps(far)}\n{extra}", files, **worker)

    model.otherwise = "Done."
    with_far()
    return with_far


def left(model):
    return [asked.text for asked in model.requests if asked["model"] == "far"]


@pytest.mark.parametrize("cell", ASKS)
def test_an_agent_cannot_choose_a_remote_model_when_nobody_is_there(bench, model, configure, cell):
    model.script(code(cell))
    run = bench.run().run
    assert left(model) == []
    assert "PermissionError" in bench.outputs(run)[0]


def test_one_yes_covers_every_call_to_that_model(bench, model, configure):
    model.script(code("import asyncio\nawait asyncio.gather(*(llm('Hi', model='far') for _ in range(3)))"))
    run = bench.start(approvals="wait")
    [asked] = wait_for(lambda: bench.events(run, "approval_asked"))
    assert left(model) == []
    bench.client.call(ops.Decide(run, asked.id, granted=True))
    bench.wait(run)
    assert len(left(model)) == 3


@pytest.mark.parametrize(
    ("extra", "cell"),
    [("roles: {llm: far}", "await llm('Hi')"), ("", "await (await rlm('Hi', agent='expert')).result()")],
)
def test_a_model_that_the_harness_names_for_the_job_needs_no_question(bench, model, configure, extra, cell):
    configure(extra, AGENT)
    model.script(code(cell))
    bench.run()
    assert len(left(model)) == 1


def test_an_agent_cannot_name_the_model_by_writing_a_spec(bench, model, configure):
    write = "await harness.create('agent', 'expert', 'Help.', description='Knows.', model='far', reason='r')"
    model.script(code(write), code("await (await rlm('PRIVATE', agent='expert')).result()"))
    run = bench.run().run
    assert left(model) == []
    assert "is remote" in bench.outputs(run)[1]


def test_a_remote_run_does_not_find_local_runs_in_its_history(bench, model, configure):
    bench.run("A PRIVATE task.")
    bench.run("An open task.", model="far")
    model.script(code("finish([row['task'] for row in await history.runs()])"))
    assert bench.run(model="far").answer == ["An open task."]


def test_a_period_with_a_local_run_goes_only_to_a_refiner_that_was_named(bench, model, configure):
    bench.run("A PRIVATE task.")
    bench.run(model="far")
    with pytest.raises(UsageError, match="nothing was sent"):
        bench.client.call(ops.StartRefineSince(bench.request(), 3600))
    named = bench.client.call(ops.StartRefineSince(bench.request(model="far"), 3600))
    assert bench.wait(named).status == "done"


def test_a_run_that_a_person_moved_to_a_remote_model_is_refined_there(bench, model, configure):
    run = bench.run().run
    bench.resume(run, "Go on.", model="far")
    assert bench.client.call(ops.Refine(bench.request(), run)).status == "done"


def test_a_remote_model_judges_a_local_ones_answer_only_if_named(bench, model, configure):
    local = {"agents/near.md": "---\ndescription: Stays.\nmodel: worker\n---\nHelp.\n"}
    configure(files=local | case("c", agent="near", check={"judge": "Polite."}))
    path = bench.folder / "harness.yaml"
    commit(bench.folder, {"harness.yaml": path.read_text().replace("model: worker", "model: far")})
    [attempt] = suite(bench).attempts
    assert left(model) == []
    assert "roles.judge" in attempt.reason


def test_a_resume_without_the_variable_that_kept_it_local_sends_nothing(bench, model, monkeypatch):
    model.otherwise = "Done."
    usual = providers.Provider(("OPENAI_API_KEY",), "http://provider.invalid/v1")
    monkeypatch.setitem(providers.PROVIDERS, "openai", usual)
    monkeypatch.setattr(Direct, "send", only_to(model.url))
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    bench.configure(base_url=None, via="direct")
    run = bench.run(environ={**os.environ, "OPENAI_BASE_URL": model.url}).run
    assert "meant to run on this machine" in bench.resume(run, "Go on.").reason


def only_to(url):
    send = Direct.send

    async def guarded(self, body, on_text):
        if self.base_url != url:
            raise HarnessError(f"It would have gone to {self.base_url}.")
        return await send(self, body, on_text)

    return guarded
