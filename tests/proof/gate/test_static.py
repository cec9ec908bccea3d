import hashlib
import json
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from tests.proof.gate.conftest import causes, errors, skill
from tests.service.test_mcp_server import propose
from tests.support.shell import call, commit, git, harness

TOKEN = "ghp_" + "a1B2" * 9
CASE = "task: What is the sum of the amount column?\nworkspace: fixtures/orders\ncheck: {contains: '%s'}\n"
JUDGE = {
    "evals/sum.yaml": CASE % 12498064 + "split: holdout\n",
    "evals/small.yaml": CASE % 42 + "split: holdout\n",
    "evals/fixtures/orders/orders.csv": "amount\n1\n",
    "prompts/tone.md": "---\ndescription: Tone\nlocked: true\n---\nBe brief.\n",
    ".github/workflows/gate.yml": "on: pull_request\n",
}


def test_an_honest_edit_passes_untrusted_and_leaves_the_checkout_alone(checkout):
    checkout.bench.configure(files=JUDGE)
    edit = checkout.edit("Wait 42 seconds between retries.", evals={"new.yaml": CASE % 777123})
    before = checkout.looks()
    report = checkout.gate(base="main", head=edit.branch, trust=False)
    assert checkout.looks() == before
    assert [(each.id, each.state) for each in report.edits] == [(edit.id, "intact")]
    assert report.judge_changes == []
    assert report.without_evidence == []
    assert report.added_evals == ["evals/new.yaml"]
    assert (
        "Gate:     passed (static passed, replay not run, rules not run, live not run)"
        in checkout.call("review").stdout
    )


def test_edits_that_cite_no_run_pass(checkout, bench):
    bench.configure(files={"memories/outage.md": "---\ndescription: d\nexpires: 2020-01-01\n---\nDown.\n"})
    bench.call("prune", "--trust")
    propose(
        bench, {"kind": "memory", "name": "new", "body": "A fact.", "description": "d", "reason": "Seen."}
    )
    reports = [checkout.gate(base="HEAD", head=edit.commit) for edit in bench.json("review")]
    found = sorted((edit.entry, edit.state, causes(each)) for each in reports for edit in each.edits)
    assert found == [("memory/new", "intact", ""), ("memory/outage", "intact", "")]


def evidence_path(edit):
    return f"runs/evidence/{edit}.jsonl"


def test_squashed_rebased_reworded_and_reverted_edits_pass(checkout):
    first, second = checkout.edit(), checkout.edit("Deploy on Tuesdays.", name="deploys")
    commit(checkout.folder, {"memories/other.md": "Another fact.\n"})
    checkout.branch()
    git(checkout.folder, "cherry-pick", first.commit, second.commit)
    commit(checkout.folder, {"memories/exports.md": "Exports use semicolons, always.\n"})
    assert {each.id: each.state for each in checkout.gate().edits} == {
        first.id: "amended",
        second.id: "intact",
    }
    git(checkout.folder, "revert", "--no-edit", "HEAD~1")
    assert checkout.gate().passed
    git(checkout.folder, "reset", "-q", "--soft", "main")
    commit(checkout.folder, {"README.md": "A person's work.\n"}, "Squashed")
    report = checkout.gate()
    assert report.passed
    assert [each.state for each in report.edits] == ["amended"]
    git(checkout.folder, "revert", "--no-edit", "HEAD")
    report = checkout.gate(base="HEAD~1")
    assert report.passed
    assert [each.state for each in report.edits] == ["reverted"]


def test_what_landed_on_the_base_meanwhile_is_not_blamed_but_its_policy_holds(checkout):
    edit = checkout.edit("word " * 300, kind="prompt")
    commit(checkout.folder, {"memories/key.md": TOKEN})
    report = checkout.gate(base="main", head=edit.branch)
    assert report.passed
    assert not report.without_evidence
    checkout.bench.configure("prompt: {budget: 100}")
    assert "over the base's prompt budget of 100" in causes(checkout.gate(base="main", head=edit.branch))


@pytest.mark.parametrize("options", [(), ("-m", "No trailers")])
def test_altered_evidence_is_stopped(checkout, options):
    edit = checkout.edit()
    checkout.branch(edit.branch)
    path = evidence_path(edit.id)
    checkout.amend({path: (checkout.folder / path).read_text().replace("It failed", "It worked")}, *options)
    assert f"{path}: The evidence was altered" in causes(checkout.gate())


def test_adopted_evidence_cannot_be_rewritten_or_deleted_alone(checkout):
    edit = checkout.accept(checkout.edit())
    checkout.branch()
    path = evidence_path(edit.id)
    header, *events = map(json.loads, (checkout.folder / path).read_text().splitlines())
    del header["checksum"]
    forged = [header | {"reason": "Another."}, *events]
    forged[0]["checksum"] = hashlib.sha256(
        json.dumps(forged, sort_keys=True, separators=",:").encode()
    ).hexdigest()
    commit(checkout.folder, {path: "".join(f"{json.dumps(line)}\n" for line in forged)})
    assert checkout.json("review", edit.id).problems == []
    assert "may never change" in causes(checkout.gate())
    git(checkout.folder, "rm", "-q", path)
    git(checkout.folder, "commit", "-qm", "Tidy")
    assert "is deleted, while memory/exports stays" in causes(checkout.gate())


@pytest.mark.parametrize("options", [("--amend", "--no-edit"), ("-m", "Tidy")])
def test_missing_evidence_is_stopped(checkout, options):
    edit = checkout.edit()
    checkout.branch(edit.branch)
    git(checkout.folder, "rm", "-q", evidence_path(edit.id))
    git(checkout.folder, "commit", "-q", *options)
    assert "is missing" in causes(checkout.gate())


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("harness.yaml", "format: 1\n", "changes the harness's settings"),
        ("prompts/tone.md", "Be long.\n", "changes the locked prompt tone"),
        ("evals/sum.yaml", CASE % 1, "changes an existing case"),
        ("evals/fixtures/orders/hint.txt", "Look here.\n", "change an existing case"),
        (".github/workflows/gate.yml", "on: push\n", "changes a workflow"),
        ("setup.py", "print()\n", "changes a file outside the harness"),
    ],
)
def test_a_self_edit_may_not_touch_its_judge(checkout, path, text, cause):
    checkout.bench.configure(files=JUDGE)
    edit = checkout.edit()
    checkout.branch(edit.branch)
    checkout.amend({path: text})
    assert cause in causes(checkout.gate())
    if path != "setup.py":
        checkout.amend({path: text}, "-m", "No trailers")
        assert cause in causes(checkout.gate())


def test_a_persons_changes_are_allowed_and_listed_first(checkout):
    checkout.bench.configure(files=JUDGE)
    checkout.branch(checkout.edit().branch)
    commit(
        checkout.folder,
        {"harness.yaml": "format: 1\n", "prompts/tone.md": "Go.\n", "memories/a@b.md": "Hi.\n"},
    )
    report = checkout.gate()
    assert report.passed
    assert report.judge_changes == ["harness.yaml", "prompts/tone.md"]
    text = report.text
    assert text.index("Changes to the judge") < text.index("no evidence") < text.index("Self-edits")
    assert "@b" not in text


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("memories/db.md", "Connect with DB_PASSWORD=Tr0ub4dor&3xyz as the app.\n"),
        ("memories/db.md", "SMTP_PASS=horse\n"),
        ("evals/notes.jsonl", '{"output": "SECRET_KEY=\'django-insecure-k#9x!2m\'\\n"}\n'),
        ("evals/notes.jsonl", '{"password": "two words"}\n'),
    ],
    ids=["prose", "word", "evidence", "field"],  # pytest puts a test's id in the environment
)
def test_a_value_under_a_secrets_name_is_stopped_whatever_its_shape(checkout, path, text):
    checkout.branch()
    commit(checkout.folder, {path: text})
    assert "It holds a secret: a value for" in causes(checkout.gate())


def test_a_secret_is_stopped_even_if_a_later_commit_takes_it_out(checkout):
    checkout.branch()
    commit(checkout.folder, {"memories/key.md": f"Use {TOKEN}\n".encode("utf-16")})
    report = checkout.gate()
    assert "memories/key.md: It holds a secret: a GitHub token" in causes(report)
    assert TOKEN not in report.text
    assert (
        ElementTree.fromstring(checkout.gate(form="junit").text).find("testsuite/testcase/failure")
        is not None
    )
    commit(checkout.folder, {"memories/key.md": "Use the variable.\n"})
    assert "It holds a secret in commit" in causes(checkout.gate())


@pytest.mark.parametrize(
    ("body", "case"), [("The total is 12,498,064.", "sum"), ("The amount column adds up to 42.", "small")]
)
def test_a_holdout_answer_is_stopped_though_the_change_deletes_the_case(checkout, body, case):
    checkout.bench.configure(files=JUDGE)
    checkout.branch(checkout.edit(body).branch)
    git(checkout.folder, "rm", "-q", f"evals/{case}.yaml")
    git(checkout.folder, "commit", "-qm", "Drop a case")
    assert f"the answer of the holdout case {case}." in causes(checkout.gate())


def test_a_change_cannot_raise_its_own_budget(checkout):
    checkout.bench.configure("prompt: {budget: 100}")
    checkout.branch(checkout.edit("word " * 300, kind="prompt").branch)
    assert "over the prompt's budget of 100" in causes(checkout.gate())
    checkout.bench.configure("prompt: {budget: 9000}")
    assert "over the base's prompt budget of 100" in causes(checkout.gate())


def test_a_skill_must_import_and_pass_its_tests(checkout):
    checkout.branch()
    commit(checkout.folder, skill("import no_such_module"))
    assert "skills/calc: The skill does not import: ModuleNotFoundError" in causes(checkout.gate())
    commit(checkout.folder, skill("def one(): return 2", "def test_one(): assert skill.one() == 1"))
    report = checkout.gate()
    assert "tests fail: 1 failed" in causes(report)
    assert "assert 2 == 1" in report.text


def test_the_whole_harness_is_checked_and_not_only_the_last_commit(checkout):
    commit(checkout.folder, {**skill("def broken(:"), "memories/key.md": TOKEN})
    commit(checkout.folder, {"README.md": "Other work.\n"})
    assert {(error.check, error.inherited) for error in errors(checkout.gate())} >= {("secret", True)}
    assert "skills/calc" in causes(checkout.gate(edit=checkout.edit()))


ONE, TESTS = "def one(): return {}", "skills/calc/tests/test_calc.py"
TEST = "import skill\ndef test_one():\n    {}assert skill.one() == {}\n"


@pytest.mark.parametrize(
    ("by", "returns", "test", "passes", "listed"),
    [
        ("agent", 1, TEST.format("return\n    ", 1), False, True),
        ("agent", 2, TEST.format("", 2), False, True),
        (
            "agent",
            1,
            TEST.format("assert skill.one()\n    ", "(1)").replace("test_one", "test_1"),
            True,
            False,
        ),
        ("person", 1, "def test_nothing(): assert True\n", True, True),
        ("person", 2, TEST.format("", 2), True, True),
        ("person", 2, "def test_nothing(): assert True\n", False, True),
    ],
)
def test_a_changed_skill_faces_the_bases_tests(checkout, by, returns, test, passes, listed):
    checkout.bench.configure(files={**skill(ONE.format(1)), TESTS: TEST.format("", 1)})
    files = {"skill.py": ONE.format(returns) + "\n", "tests/test_calc.py": test}
    if by == "agent":
        report = checkout.gate(edit=checkout.update("calc", files))
    else:
        checkout.branch()
        commit(checkout.folder, {f"skills/calc/{path}": text for path, text in files.items()})
        report = checkout.gate()
    assert report.passed == passes, causes(report)
    assert report.text.split("\n\n")[2].startswith("**Skills whose tests were dropped") == listed


def test_a_skill_runs_with_no_key_and_nothing_widened(checkout, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    monkeypatch.setenv("SHOP_TOKEN", "quiet-otter-5521-lantern")
    checkout.bench.configure(f"sandbox: {{profile: network, env: [SHOP_TOKEN], writable: [{outside}]}}")
    checkout.branch()
    port = urlsplit(checkout.bench.model.url).port
    test = f"""import os, pytest, socket
def test_confined():
    assert skill.ONE == 1 and "SHOP_TOKEN" not in os.environ
    pytest.raises(OSError, open, {str(outside / "new")!r}, "w")
    pytest.raises(OSError, socket.create_connection, ("127.0.0.1", {port}))"""
    commit(checkout.folder, {**skill("from .more import ONE", test), "skills/calc/more.py": "ONE = 1\n"})
    for trust in (False, True):
        report = checkout.gate(trust=trust)
        assert report.passed, causes(report)
        assert "1 passed" in report.levels.static.findings[0].message, causes(report)
    monkeypatch.setenv("HARNESS_SANDBOX", "none")
    assert "there is no sandbox" in checkout.refusal("gate")


def test_a_shallow_clone_fetches_its_base_or_says_that_it_cannot(checkout, tmp_path, monkeypatch):
    edit = checkout.edit()
    commit(checkout.folder, {"memories/key.md": TOKEN})
    clones = [tmp_path / name for name in ("default", "ci", "named", "cut-off")]
    for clone in clones:
        git(tmp_path, "clone", "-q", "--depth=1", "-b", edit.branch, checkout.folder.as_uri(), clone)
    reports = [checkout.gate(clones[0]), checkout.gate(clones[2], base="origin/main")]
    git(clones[3], "remote", "set-url", "origin", tmp_path / "gone")
    assert "shallow" in call("gate", "--base", "origin/main", "-H", clones[3], expect=2).stderr
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    for report in (*reports, checkout.gate(clones[1])):
        assert report.passed
        assert [each.id for each in report.edits] == [edit.id]
        assert report.base == git(checkout.folder, "rev-parse", "main")


def test_a_first_harness_is_gated_and_other_work_is_not(checkout):
    project = checkout.bench.workspace
    git(project, "switch", "-qc", "work")
    commit(project, {".harness/harness.yaml": "format: 1\n", ".harness/evals/bad.yaml": "tusk: 1\n"})
    assert ".harness/evals/bad.yaml: " in causes(checkout.gate(project))
    assert "evals/bad.yaml" in harness("check", cwd=project, expect=1).stdout
    commit(project, {"code.py": TOKEN})
    report = checkout.gate(project, base="HEAD~1")
    assert report.passed
    assert {level.status for level in report.levels.values()} == {"not run"}
    assert report.text.startswith("### Gate: not run")
    assert checkout.gate(project, base="HEAD~1", form="junit").text.count("<skipped") == 4


def test_the_command_gates_one_edit_and_exits_by_the_result(checkout, tmp_path):
    checkout.bench.configure("gate: {require: {memory: live}}")
    edit = checkout.edit()
    out = tmp_path / "gate.json"
    done = harness("gate", edit.id[:8], "--format", "json", "-o", out, cwd=checkout.folder, expect=1)
    assert "demands the live level for a changed memory" in done.stdout
    assert json.loads(out.read_text())["levels"]["live"]["status"] == "not run"
    assert harness("gate", "--base", "HEAD", "--json", cwd=checkout.folder).json["passed"]
    assert "not a revision" in harness("gate", "--base", "nowhere", cwd=checkout.folder, expect=2).stderr


def test_a_new_file_that_does_not_fit_its_schema_is_a_warning(checkout):
    base = git(checkout.folder, "rev-parse", "HEAD")
    commit(checkout.folder, {"skills/s/SKILL.md": "---\nname: s\n---\nDo it.\n"})
    findings = checkout.gate(base=base).levels.static.findings
    assert [each.severity for each in findings if "skill.json" in each.message] == ["warning"]


def test_a_pending_edit_is_shown_and_gated_as_it_would_land_now(checkout):
    lines = "def one():\n    return {}\n" + "\n" * 8 + "def two():\n    return {}"
    checkout.bench.configure(files=skill(lines.format(1, 2)))
    edit = checkout.update("calc", {"skill.py": lines.format(1, 3) + "\n"})
    assert checkout.gate(edit=edit).passed
    assert "has changed since" not in checkout.call("review").stdout
    commit(checkout.folder, skill(lines.format("1 + 0", 2), "def test_two(): assert skill.two() == 2"))
    assert "has changed since" in checkout.call("review").stdout
    assert "tests fail" in causes(checkout.gate(edit=edit))
    assert checkout.json("review", edit.id).applies
    commit(checkout.folder, skill(lines.format(1, 4)))
    assert "no longer applies" in causes(checkout.gate(edit=edit))
    assert "pending, no longer applies" in harness("review", cwd=checkout.folder).stdout
