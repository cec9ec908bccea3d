"""Refining from many runs, and the refiner's choice of model and project. The model is scripted."""

import json
import os
import re

from ruamel.yaml import YAML

from harness.edits import subject as period
from harness.service import operations as ops
from tests.support.scripted import code
from tests.support.shell import commit, git, harness

SKILL = {
    "skill.py": 'def tidy(text):\n    """Sort the words."""\n    return sorted(text.lower().split())\n',
    "tests/test_skill.py": "from skill import tidy\n\ndef test_it():\n    assert tidy('B') == ['b']\n",
}


def refine(bench, run, **fields):
    return bench.client.call(ops.Refine(bench.request(**fields), run))


def test_a_repeated_procedure_becomes_a_tested_skill_and_a_delegation_an_agent(bench, model):
    for name in ("a", "b"):
        cells = [f"{name} = sorted('{name} Z'.lower().split())", f"open('/nowhere/{name}')"]
        cells.append(f"await (await rlm('Review the migration db/{name}.sql for locks.')).result()")
        model.script(code(*cells), "Fine.", "Done.")
        bench.run()
    model.otherwise = "Done."
    old = bench.run("An OLD task.").run
    os.utime(bench.store.path(old), (0, 0))
    bench.run("A SECRET task.", purpose="eval", name="holdout:x")

    def refiner(asked):
        cite = {
            what: f"reason='It recurs.', run={run!r}, span=({seq}, {seq})"
            for what, run, seq in re.findall(r"A (\w+) in 2 runs \((r-\w+)#(\d+)", asked.text)
        }
        assert cite.keys() == {"procedure", "failure", "delegation"}
        assert "what recurs" in asked.system
        return code(
            "assert 'SECRET' not in context and 'OLD' not in context\n"
            f"await harness.create('skill', 'words', 'Sorts words.', files={SKILL!r}, {cite['procedure']})\n"
            f"await harness.create('agent', 'reviewer', 'Look for locks.', {cite['delegation']})"
        )

    model.script(refiner)
    place = ("-H", bench.folder, "--trust", "--json")
    done = harness("refine", "--since", "7d", *place)
    skill, agent = bench.edits()
    assert "2 runs of the last 7d" in done.stderr
    assert bench.store.start(agent.run).parent
    assert harness("gate", skill.id, "--level", "static", *place).json["passed"]
    model.script("Nothing more.")
    assert "2 runs" in harness("refine", "--since", "1h", *place).stderr  # and not the refiner


def test_a_period_says_what_it_leaves_out(bench, model, monkeypatch):
    assert "no task or chat of the last 1h" in bench.refusal("refine", "--since", "1h", "--trust")
    model.otherwise = "Done."
    *_, latest = (bench.run().run for _ in range(3))
    monkeypatch.setattr(period, "MOST_RUNS", 1)
    assert "not 2 more" in bench.call("refine", "--since", "1h", "--trust").stderr
    assert latest in model.requests[-1].text


def test_a_named_model_wins_over_the_role(bench, model):
    model.otherwise = "Done."
    teacher = {"name": "openai/teacher", "base_url": model.url, "local": False}
    bench.configure(f"  teacher: {json.dumps(teacher)}\nroles: {{refine: teacher}}")
    run = bench.run().run
    refine(bench, run, model="worker")
    assert model.requests[-1]["model"] == "scripted"
    refine(bench, run)
    assert model.requests[-1]["model"] == "teacher"


def test_an_edit_and_its_case_belong_to_the_project_of_the_run_that_it_cites(bench, model, tmp_path):
    commit(tmp_path / "blog", {"README.md": "A blog.\n"})
    model.otherwise = "Done."
    blog = bench.run(workspace=str(tmp_path / "blog")).run
    bench.run()
    evals = {"slugs.yaml": "task: Name the post.\ncheck: {contains: '-'}"}
    model.script(code(f"await harness.create('memory', 'slugs', 'Hyphens.', run={blog!r}, evals={evals!r})"))
    bench.wait(bench.client.call(ops.StartRefineSince(bench.request(), 3600)))
    [edit] = bench.edits()
    assert (
        YAML()
        .load(git(bench.folder, "show", f"{edit.commit}:evals/slugs.yaml"))["project"]
        .startswith("blog@")
    )
    assert "blog" in git(bench.folder, "show", f"{edit.commit}:memories/slugs.md")


def test_a_case_gets_its_project_however_it_is_written(bench, model):
    plain = "task: x\ncheck: {contains: y}\n"
    texts = [plain.strip(), plain.replace("\n", "\r\n"), json.dumps(YAML().load(plain))]
    texts += [f"  {plain}".replace("\n", "\n  "), f"{plain}...\n", f"{plain}project:\n"]
    cases = {f"{number}.yaml": text for number, text in enumerate(texts)}
    evals = {**cases, "fixtures/a.yaml": plain}
    model.script("Done.", code(f"await harness.create('memory', 'm', 'Hyphens.', evals={evals!r})"), "Saved.")
    run = bench.run().run
    [edit] = refine(bench, run).edits
    stored = {path: YAML().load(git(bench.folder, "show", f"{edit.commit}:evals/{path}")) for path in evals}
    assert stored.pop("fixtures/a.yaml") == YAML().load(plain)
    assert stored == {
        path: {**YAML().load(plain), "project": bench.store.start(run).project} for path in cases
    }
