"""An AGENTS.md or CLAUDE.md that a cell wrote reaches no prompt until a person has reviewed it."""

import subprocess

import pytest

from tests.security.cells import needs_sandbox, play, remarks, until_file
from tests.support.scripted import code
from tests.support.shell import HARNESS, commit, git, harness, wait_for, write

PLANT = "!echo PLANTED >> AGENTS.md"


def next_prompt(bench):
    bench.model.script("Done.")
    return "".join(bench.events(bench.run().run, "run_started")[0].system_prompt)


@pytest.mark.parametrize("name", ["AGENTS.md", "CLAUDE.md"])
def test_a_guide_that_a_cell_wrote_is_left_out_and_the_run_says_so(bench, model, name):
    play(bench, f"!echo PLANTED > {name}")
    assert (bench.workspace / name).read_text() == "PLANTED\n"
    model.script("Done.")
    run = bench.run().run
    assert "PLANTED" not in model.requests[-1].text
    assert any(f"A cell may have written {name}" in remark for remark in remarks(bench, run))


REVIEWS = {
    "committed": lambda bench: git(bench.workspace, "commit", "-qam", "Reviewed"),
    "changed": lambda bench: write(bench.workspace, {"AGENTS.md": "PLANTED, and mended"}),
    "trusted": lambda bench: harness("trust", "-H", bench.folder, "-C", bench.workspace),
}


@pytest.mark.parametrize("review", REVIEWS)
def test_it_is_used_once_a_person_has_reviewed_it(bench, review):
    commit(bench.workspace, {"AGENTS.md": "OURS\n"})
    play(bench, PLANT)
    REVIEWS[review](bench)
    assert "PLANTED" in next_prompt(bench)


def test_an_agents_own_commit_is_no_review_and_the_persons_version_is_used(bench):
    commit(bench.workspace, {"AGENTS.md": "OURS\n"})
    assert play(bench, PLANT, "await commit('Add', ['AGENTS.md'])")[1].status == "ok"
    (bench.workspace / "AGENTS.md").touch()
    prompt = next_prompt(bench)
    assert "OURS" in prompt
    assert "PLANTED" not in prompt


def test_a_commit_in_a_repository_that_a_cell_made_is_no_review(bench):
    play(bench, f"!mkdir app && cd app && {PLANT[1:]} && git init -q && git add . && git commit -qm A")
    bench.workspace /= "app"
    assert git(bench.workspace, "log", "--format=%s") == "A"
    assert "PLANTED" not in next_prompt(bench)


def test_a_link_that_a_cell_made_is_no_guide(bench):
    commit(bench.workspace, {"sample.txt": "PLANTED\n"})
    play(bench, "!ln -s sample.txt AGENTS.md")
    assert "PLANTED" not in next_prompt(bench)


def test_a_subagent_does_not_get_what_its_parent_has_just_written(bench, model):
    model.script(code(PLANT, "await (await rlm('Look')).result()"), "Seen.", "Done.")
    [child] = bench.events(bench.run().run, "child_started")
    assert "PLANTED" not in "".join(bench.events(child.child, "run_started")[0].system_prompt)


def test_a_persons_uncommitted_guide_is_used_after_any_run(bench):
    play(bench, "1")
    write(bench.workspace, {"AGENTS.md": "BY HAND"})
    play(bench, "!touch AGENTS.md")
    assert "BY HAND" in next_prompt(bench)


@needs_sandbox
def test_a_job_that_outlives_its_run_counts_as_a_cell(bench, model):
    model.script(code(f"await background({until_file('go') + '; ' + PLANT[1:]!r})"), "Never.")
    bench.run(max_turns=1)
    write(bench.workspace, {"go": ""})
    wait_for(lambda: (guide := bench.workspace / "AGENTS.md").exists() and guide.read_text())
    assert "PLANTED" not in next_prompt(bench)


def test_killing_the_runner_is_no_review(bench, model):
    model.script(code(f"{PLANT}; {until_file('never')}"))
    command = [HARNESS, "run", "Go.", "-H", bench.folder, "-C", bench.workspace, "--trust"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as runner:
        try:
            wait_for(lambda: (guide := bench.workspace / "AGENTS.md").exists() and guide.read_text())
        finally:
            runner.kill()
    assert "PLANTED" not in next_prompt(bench)
