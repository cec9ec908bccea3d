import json

import pytest

from harness.base import home
from harness.kernel.sandbox import availability
from tests.proof.evals.rig import case, outcomes, suite
from tests.support.scripted import code
from tests.support.shell import commit, write

sandboxed = pytest.mark.skipif(availability() is not None, reason="this machine has no sandbox")


def test_an_answer_is_checked_as_text_or_as_json(bench, model):
    trials = [
        ({"equals": "42"}, " 42.0\n", "passed"),
        ({"equals": "1"}, True, "failed"),
        ({"equals": "42"}, "It is 42", "failed"),
        ({"equals": '{"a": 1, "b": "é"}'}, {"b": "é", "a": 1}, "passed"),
        ({"contains": "é"}, ["é"], "passed"),
        ({"matches": r"^\d+$"}, "12a", "failed"),
        ({"matches": r"^\d+$"}, 12, "passed"),
    ]
    for number, (check, _, _) in enumerate(trials):
        write(bench.folder, case(str(number), str(number), check=check))
    model.otherwise = lambda asked: code(f"finish({trials[int(asked.task[0])][1]!r})")
    assert outcomes(suite(bench)) == {str(number): outcome for number, (*_, outcome) in enumerate(trials)}


@sandboxed
def test_an_attempt_is_fresh_sees_no_answers_and_cannot_forge_its_hidden_files(bench, model, tmp_path):
    outside = tmp_path / "outside"
    write(outside, {"check.sh": "kept"})
    commands = [{"command": "sh t/check.sh"}, {"score": "echo scoring; cat n", "at_least": 7}]
    workspace = {"folder": "data", "setup": "echo made > setup.txt"}
    hidden = {"evals/secret/t/check.sh": 'grep -q setup.txt "$HARNESS_ANSWER_FILE"'}
    given = case("c", workspace=workspace, hidden="secret", context="notes.txt", check=commands)
    bench.configure(files={**given, **hidden, "evals/data/n": "6", "evals/notes.txt": "a note"})
    model.otherwise = code(f"""
import glob, os
seen = [sorted(os.listdir()), context, glob.glob({str(bench.folder)!r} + "/*")]
seen.append(len(glob.glob({str(home.folder("attempts"))!r} + "/*")) <= 1)
number = int(open("n").read()); open("n", "w").write(str(number + 1)); os.symlink({str(outside)!r}, "t")
finish(seen)""")
    report = suite(bench, repeats=2)
    assert [(a.outcome, a.score, a.answer) for a in report.attempts] == [
        ("passed", 7, [["n", "setup.txt"], "a note", [], True])
    ] * 2
    assert (outside / "check.sh").read_text() == "kept"
    assert not list(home.folder("attempts").iterdir())
    run = report.attempts[0].run
    assert (bench.store.start(run).purpose, bench.store.start(run).name) == ("eval", "train:c")
    assert [event.passed for event in bench.events(run, "check")] == [True, True]


def test_a_repository_comes_at_its_commit_without_its_harness_or_its_future(bench, model):
    old = commit(bench.workspace, {"v": "old", ".harness/evals/a.yaml": "answer"})
    commit(bench.workspace, {"v": "fixed"})
    check = {"command": 'test "$(cat v)" = old -a ! -e .harness -a "$(git rev-list --count --all)" = 1'}
    for name, repo in (("path", "."), ("url", bench.workspace.as_uri())):
        write(bench.folder, case(name, workspace={"repo": repo, "commit": old[:10]}, check=check))
    model.otherwise = "Done."
    assert outcomes(suite(bench)) == {"path": "passed", "url": "passed"}


def test_what_is_not_the_agents_doing_is_an_error_and_the_rest_are_failures(bench, model):
    files = case("outage", "outage") | case("key", "key") | case("wrong", "wrong") | case("right", "right")
    files |= case("limit", "limit", limits={"turns": 1}) | case("setup", workspace={"setup": "exit 9"})
    bench.configure(files=files)
    refused = code("await request_approval('ls', 'why')")
    replies = {"outage": 503, "key": 401, "wrong": "no", "right": "yes", "limit": refused}
    model.otherwise = lambda asked: replies[asked.task.split()[0]]
    report = suite(bench)
    errors, failures = (
        dict.fromkeys(["outage", "key", "setup"], "error"),
        {"wrong": "failed", "limit": "failed"},
    )
    assert outcomes(report) == {**errors, **failures, "right": "passed"}
    (arm,) = report.arms
    assert (arm.pass_rate, arm.errors, arm.gave_up, arm.denials) == (1 / 3, 3, 1, 1)


def test_a_missing_key_is_an_error(bench):
    bench.configure(files=case("c"), api_key_env="NOT_SET")
    (attempt,) = suite(bench).attempts
    assert attempt.outcome == "error"
    assert "NOT_SET" in attempt.reason


def test_a_judge_decides_and_one_that_gives_no_verdict_is_an_error(bench, model):
    verdicts = {
        "fair": '{"reason": "Fine.", "passed": true}',
        "harsh": '{"reason": "Rude.", "passed": false}',
    }
    for name in (*verdicts, "mute"):
        write(bench.folder, case(name, check={"judge": name}))
    model.otherwise = lambda asked: (
        verdicts.get(json.loads(asked.task)["criterion"], "Hm.") if "You grade" in asked.system else "Hello."
    )
    report = suite(bench)
    assert outcomes(report) == {"fair": "passed", "harsh": "failed", "mute": "error"}
    assert "Rude." in report.attempts[1].reason
    assert all(a.judge_usage.input_tokens for a in report.attempts)


def test_a_memory_scoped_to_the_cases_project_applies(bench, model):
    def memory(name, repo):
        return {
            f"memories/{name}.md": f"---\ndescription: d\npinned: true\nrepos: [{repo}]\n---\nSay {name}.\n"
        }

    files = memory("apple", "github.com/acme/shop") | memory("pear", "project")
    files |= case("named", project="git@github.com:acme/shop.git") | case("usual")
    bench.configure(files=files)
    model.otherwise = lambda asked: (
        " ".join(w for w in ("apple", "pear") if f"Say {w}" in asked.text) or "none"
    )
    assert [a.answer for a in suite(bench).attempts] == ["apple", "pear"]
