import json
from datetime import UTC, datetime

import pytest

from harness.features.mining.candidates import ProjectHistory
from harness.features.mining.mine import splits
from harness.features.mining.runners import command_for, without_failures
from harness.git.command import Git
from tests.proof.evals.rig import flags, outcomes, suite
from tests.support.scripted import code
from tests.support.shell import commit, git, harness, write

SHELL = 'for test in {tests}; do sh "$test" || exit 1; done'
FIX = "price=$((amount - rebate))\n"


def change(folder, name, message=None, test=None):
    """A commit of some code, and of a test that fails without it."""
    files = {f"{name}.sh": FIX, f"tests/test_{name}.sh": test or f"test -s {name}.sh"}
    return commit(folder, files, message or f"Add {name}")


def merge(folder, name):
    git(folder, "switch", "-qc", name)
    commit(folder, {f"{name}.sh": FIX}, f"Write {name}")
    commit(folder, {f"tests/test_{name}.sh": f"test -s {name}.sh"}, "Test it\n\nSigned-off-by: A <a@b.test>")
    git(folder, "switch", "-q", "-")
    git(folder, "merge", "-q", "--no-ff", name, "-m", f"Merge pull request #7 from a/{name}\n\nAdd {name}")
    return git(folder, "rev-parse", "HEAD")


def mined(bench, **options):
    return bench.json("mine", *flags(command=SHELL, **options), "--trust")


def candidates(folder):
    return list(ProjectHistory(Git(folder), "HEAD", (".harness",)).candidates())


def test_a_history_yields_cases_that_the_fix_passes_and_doing_nothing_fails(bench, model):
    start = git(bench.workspace, "rev-parse", "HEAD")
    change(bench.workspace, "plain")
    merged = merge(bench.workspace, "merged")
    change(bench.workspace, "idle", test="true")
    change(bench.workspace, "broken", test="false")
    change(bench.workspace, "flaky", test="test -s flaky.sh && mkdir once")
    model.otherwise = lambda asked: f"Make {json.loads(asked.task)['message'].split()[1]}.sh"
    result = mined(bench)
    assert result.dropped == {"flaky": 1, "fails after": 1, "passes before": 1}
    assert [case.fix for case in result.cases] == [merged, git(bench.workspace, "rev-parse", f"{merged}^")]
    assert start in git(bench.folder, "show", f"HEAD:evals/{result.cases[1].name}.yaml")

    model.otherwise = lambda asked: code(
        f"!ls tests/*{asked.task.split()[1]} || date > {asked.task.split()[1]}\nfinish(1)"
    )
    assert list(outcomes(suite(bench)).values()) == ["passed"] * 2
    model.otherwise = "Done."
    assert list(outcomes(suite(bench)).values()) == ["failed"] * 2


def test_mining_goes_on_from_where_it_stopped_and_makes_no_case_twice(bench, model):
    older, newer = change(bench.workspace, "older"), change(bench.workspace, "newer")
    model.otherwise = "Do it."
    write(bench.folder, {".git/index.lock": ""})
    bench.call("mine", "--command", SHELL, "--limit", 1, "--trust", expect=1)
    (bench.folder / ".git/index.lock").unlink()
    first = mined(bench, limit=1)
    assert [case.fix for case in first.cases] == [newer]
    assert first.resumed == 1
    assert [case.fix for case in mined(bench).cases] == [older]


def test_the_model_never_sees_the_fix_and_a_task_that_quotes_it_is_not_used(bench, model):
    change(bench.workspace, "rebate")
    seen = []
    model.otherwise = lambda asked: seen.append(asked.text) or f"Write {FIX}"
    assert mined(bench).cases[0].worded_by is None
    assert [FIX.strip() in text for text in seen] == [False, False]


def test_with_no_model_the_task_is_the_message_and_the_command_says_so(tmp_path):
    commit(shop := tmp_path / "shop", {"README.md": "A shop."})
    change(shop, "early")
    change(shop, "rebate", "Take off the rebate\n\n- it: was 'lost'")
    harness("init", cwd=shop)
    since = git(shop, "log", "--format=%H", "--grep=early")
    done = harness("mine", "--since", since, "--command", SHELL, cwd=shop)
    (path,) = (shop / ".harness/evals/mined").iterdir()
    assert "task: |-\n  Take off the rebate\n\n  - it: was 'lost'\n" in path.read_text()
    assert "is the commit's message, since no model is set" in done.stderr
    assert "1 case from 1 candidate" in done.stdout
    assert "is not a commit" in harness("mine", "--since", "nowhere", cwd=shop, expect=2).stderr


def test_a_merge_is_one_candidate_with_the_messages_of_its_commits(tmp_path):
    commit(tmp_path, {"a.sh": ""})
    merge(tmp_path, "tax")
    assert [each.message for each in candidates(tmp_path)] == ["Add tax\n\nWrite tax\n\nTest it"]


def test_a_merge_that_only_updates_a_branch_or_gathers_others_is_no_candidate(tmp_path):
    commit(tmp_path, {"a.sh": ""})
    git(tmp_path, "branch", "stable")
    on_main = change(tmp_path, "first")
    git(tmp_path, "switch", "-q", "stable")
    inner = merge(tmp_path, "tax")
    git(tmp_path, "merge", "-q", "main", "-m", "Update")
    git(tmp_path, "switch", "-q", "main")
    git(tmp_path, "merge", "-q", "--no-ff", "stable", "-m", "Gather")
    assert {each.commit for each in candidates(tmp_path)} == {on_main, inner}


@pytest.mark.parametrize("path", ["README.md", "docs/conf.py", "uv.lock", ".harness/skills/a/skill.py"])
def test_a_commit_that_changes_tests_and_no_code_is_no_candidate(tmp_path, path):
    commit(tmp_path, {"a.py": ""})
    commit(tmp_path, {path: "", "tests/test_a.py": ""})
    assert candidates(tmp_path) == []


@pytest.mark.parametrize(
    ("script", "test", "command"),
    [
        ("", "tests/test_a b.py", ".venv/bin/python -m pytest -q 'tests/test_a b.py'"),
        ("", "tests/conftest.py", None),
        ("eslint . && jest --coverage", "a.test.ts", "node_modules/.bin/jest a.test.ts"),
        ("vitest", "a.spec.js", "node_modules/.bin/vitest run a.spec.js"),
        ("node --test 'test/*.js'", "test/a.js", "node --test test/a.js"),
        (
            "TZ=UTC nyc mocha --require env.js --check-leaks test/",
            "test/a.js",
            "env TZ=UTC node_modules/.bin/mocha --require env.js --check-leaks test/a.js",
        ),
        ("make 'check", "a.test.js", None),
    ],
)
def test_only_the_changed_tests_are_run_with_the_projects_own_runner(tmp_path, script, test, command):
    commit(tmp_path, {"package.json": json.dumps({"scripts": {"test": script}}), "test/old.js": ""})
    commit(tmp_path, {"a.js": "", test: ""})
    assert command_for(Git(tmp_path), candidates(tmp_path)[0], None) == command


def test_tests_that_fail_even_with_the_fix_are_left_out_of_the_check():
    said = "FAILED t.py::test_a[1 2] - no\nFAILED t.py::test_a[3]\n2 failed"
    assert without_failures(".venv/bin/python -m pytest -q t.py", said).endswith(
        "t.py --deselect=t.py::test_a"
    )


def test_the_newest_third_is_held_out_and_the_border_then_stays():
    def days(*numbers):
        return [datetime(2026, 1, number, tzinfo=UTC) for number in numbers]

    assert splits(days(1, 6, 5, 4, 3, 2), []) == ["train", "holdout", "holdout", "train", "train", "train"]
    assert splits(days(9, 8, 1), [(*days(5), "holdout")]) == ["holdout", "holdout", "train"]
