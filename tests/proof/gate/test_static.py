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


def test_an_honest_edit_passes_untrusted_and_leaves_the_checkout_alone(desk):
    desk.bench.configure(files=JUDGE)
    edit = desk.edit("Wait 42 seconds between retries.", evals={"new.yaml": CASE % 777123})
    before = desk.looks()
    report = desk.gate(base="main", head=edit.branch, trust=False)
    assert desk.looks() == before
    assert [(each.id, each.state) for each in report.edits] == [(edit.id, "intact")]
    assert report.judge_changes == []
    assert report.without_evidence == []
    assert report.added_evals == ["evals/new.yaml"]
    assert (
        "Gate:     passed (static passed, replay not run, rules not run, live not run)"
        in desk.call("review").stdout
    )


def test_edits_that_cite_no_run_pass(desk, bench):
    bench.configure(files={"memories/outage.md": "---\ndescription: d\nexpires: 2020-01-01\n---\nDown.\n"})
    bench.call("prune", "--trust")
    propose(
        bench, {"kind": "memory", "name": "new", "body": "A fact.", "description": "d", "reason": "Seen."}
    )
    reports = [desk.gate(base="HEAD", head=edit.commit) for edit in bench.json("review")]
    found = sorted((edit.entry, edit.state, causes(each)) for each in reports for edit in each.edits)
    assert found == [("memory/new", "intact", ""), ("memory/outage", "intact", "")]


def evidence_path(edit):
    return f"runs/evidence/{edit}.jsonl"


def test_squashed_rebased_reworded_and_reverted_edits_pass(desk):
    first, second = desk.edit(), desk.edit("Deploy on Tuesdays.", name="deploys")
    commit(desk.folder, {"memories/other.md": "Another fact.\n"})
    desk.branch()
    git(desk.folder, "cherry-pick", first.commit, second.commit)
    commit(desk.folder, {"memories/exports.md": "Exports use semicolons, always.\n"})
    assert {each.id: each.state for each in desk.gate().edits} == {first.id: "amended", second.id: "intact"}
    git(desk.folder, "revert", "--no-edit", "HEAD~1")
    assert desk.gate().passed
    git(desk.folder, "reset", "-q", "--soft", "main")
    commit(desk.folder, {"README.md": "A person's work.\n"}, "Squashed")
    report = desk.gate()
    assert report.passed
    assert [each.state for each in report.edits] == ["amended"]
    git(desk.folder, "revert", "--no-edit", "HEAD")
    report = desk.gate(base="HEAD~1")
    assert report.passed
    assert [each.state for each in report.edits] == ["reverted"]


def test_what_landed_on_the_base_meanwhile_is_not_blamed_but_its_policy_holds(desk):
    edit = desk.edit("word " * 300, kind="prompt")
    commit(desk.folder, {"memories/key.md": TOKEN})
    report = desk.gate(base="main", head=edit.branch)
    assert report.passed
    assert not report.without_evidence
    desk.bench.configure("prompt: {budget: 100}")
    assert "over the base's prompt budget of 100" in causes(desk.gate(base="main", head=edit.branch))


@pytest.mark.parametrize("options", [(), ("-m", "No trailers")])
def test_altered_evidence_is_stopped(desk, options):
    edit = desk.edit()
    desk.branch(edit.branch)
    path = evidence_path(edit.id)
    desk.amend({path: (desk.folder / path).read_text().replace("It failed", "It worked")}, *options)
    assert f"{path}: The evidence was altered" in causes(desk.gate())


def test_adopted_evidence_cannot_be_rewritten_or_deleted_alone(desk):
    edit = desk.accept(desk.edit())
    desk.branch()
    path = evidence_path(edit.id)
    header, *events = map(json.loads, (desk.folder / path).read_text().splitlines())
    del header["checksum"]
    forged = [header | {"reason": "Another."}, *events]
    forged[0]["checksum"] = hashlib.sha256(
        json.dumps(forged, sort_keys=True, separators=",:").encode()
    ).hexdigest()
    commit(desk.folder, {path: "".join(f"{json.dumps(line)}\n" for line in forged)})
    assert desk.json("review", edit.id).problems == []
    assert "may never change" in causes(desk.gate())
    git(desk.folder, "rm", "-q", path)
    git(desk.folder, "commit", "-qm", "Tidy")
    assert "is deleted, while memory/exports stays" in causes(desk.gate())


@pytest.mark.parametrize("options", [("--amend", "--no-edit"), ("-m", "Tidy")])
def test_missing_evidence_is_stopped(desk, options):
    edit = desk.edit()
    desk.branch(edit.branch)
    git(desk.folder, "rm", "-q", evidence_path(edit.id))
    git(desk.folder, "commit", "-q", *options)
    assert "is missing" in causes(desk.gate())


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
def test_a_self_edit_may_not_touch_its_judge(desk, path, text, cause):
    desk.bench.configure(files=JUDGE)
    edit = desk.edit()
    desk.branch(edit.branch)
    desk.amend({path: text})
    assert cause in causes(desk.gate())
    if path != "setup.py":
        desk.amend({path: text}, "-m", "No trailers")
        assert cause in causes(desk.gate())


def test_a_persons_changes_are_allowed_and_listed_first(desk):
    desk.bench.configure(files=JUDGE)
    desk.branch(desk.edit().branch)
    commit(
        desk.folder, {"harness.yaml": "format: 1\n", "prompts/tone.md": "Go.\n", "memories/a@b.md": "Hi.\n"}
    )
    report = desk.gate()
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
def test_a_value_under_a_secrets_name_is_stopped_whatever_its_shape(desk, path, text):
    desk.branch()
    commit(desk.folder, {path: text})
    assert "It holds a secret: a value for" in causes(desk.gate())


def test_a_secret_is_stopped_even_if_a_later_commit_takes_it_out(desk):
    desk.branch()
    commit(desk.folder, {"memories/key.md": f"Use {TOKEN}\n".encode("utf-16")})
    report = desk.gate()
    assert "memories/key.md: It holds a secret: a GitHub token" in causes(report)
    assert TOKEN not in report.text
    assert ElementTree.fromstring(desk.gate(form="junit").text).find("testsuite/testcase/failure") is not None
    commit(desk.folder, {"memories/key.md": "Use the variable.\n"})
    assert "It holds a secret in commit" in causes(desk.gate())


@pytest.mark.parametrize(
    ("body", "case"), [("The total is 12,498,064.", "sum"), ("The amount column adds up to 42.", "small")]
)
def test_a_holdout_answer_is_stopped_though_the_change_deletes_the_case(desk, body, case):
    desk.bench.configure(files=JUDGE)
    desk.branch(desk.edit(body).branch)
    git(desk.folder, "rm", "-q", f"evals/{case}.yaml")
    git(desk.folder, "commit", "-qm", "Drop a case")
    assert f"the answer of the holdout case {case}." in causes(desk.gate())


def test_a_change_cannot_raise_its_own_budget(desk):
    desk.bench.configure("prompt: {budget: 100}")
    desk.branch(desk.edit("word " * 300, kind="prompt").branch)
    assert "over the prompt's budget of 100" in causes(desk.gate())
    desk.bench.configure("prompt: {budget: 9000}")
    assert "over the base's prompt budget of 100" in causes(desk.gate())


def test_a_skill_must_import_and_pass_its_tests(desk):
    desk.branch()
    commit(desk.folder, skill("import no_such_module"))
    assert "skills/calc: The skill does not import: ModuleNotFoundError" in causes(desk.gate())
    commit(desk.folder, skill("def one(): return 2", "def test_one(): assert skill.one() == 1"))
    report = desk.gate()
    assert "tests fail: 1 failed" in causes(report)
    assert "assert 2 == 1" in report.text


def test_the_whole_harness_is_checked_and_not_only_the_last_commit(desk):
    commit(desk.folder, {**skill("def broken(:"), "memories/key.md": TOKEN})
    commit(desk.folder, {"README.md": "Other work.\n"})
    assert {(error.check, error.inherited) for error in errors(desk.gate())} >= {("secret", True)}
    assert "skills/calc" in causes(desk.gate(edit=desk.edit()))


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
def test_a_changed_skill_faces_the_bases_tests(desk, by, returns, test, passes, listed):
    desk.bench.configure(files={**skill(ONE.format(1)), TESTS: TEST.format("", 1)})
    files = {"skill.py": ONE.format(returns) + "\n", "tests/test_calc.py": test}
    if by == "agent":
        report = desk.gate(edit=desk.update("calc", files))
    else:
        desk.branch()
        commit(desk.folder, {f"skills/calc/{path}": text for path, text in files.items()})
        report = desk.gate()
    assert report.passed == passes, causes(report)
    assert report.text.split("\n\n")[2].startswith("**Skills whose tests were dropped") == listed


def test_a_skill_runs_with_no_key_and_nothing_widened(desk, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    monkeypatch.setenv("SHOP_TOKEN", "quiet-otter-5521-lantern")
    desk.bench.configure(f"sandbox: {{profile: network, env: [SHOP_TOKEN], writable: [{outside}]}}")
    desk.branch()
    port = urlsplit(desk.bench.model.url).port
    test = f"""import os, pytest, socket
def test_confined():
    assert skill.ONE == 1 and "SHOP_TOKEN" not in os.environ
    pytest.raises(OSError, open, {str(outside / "new")!r}, "w")
    pytest.raises(OSError, socket.create_connection, ("127.0.0.1", {port}))"""
    commit(desk.folder, {**skill("from .more import ONE", test), "skills/calc/more.py": "ONE = 1\n"})
    for trust in (False, True):
        report = desk.gate(trust=trust)
        assert report.passed, causes(report)
        assert "1 passed" in report.levels.static.findings[0].message, causes(report)
    monkeypatch.setenv("HARNESS_SANDBOX", "none")
    assert "there is no sandbox" in desk.refusal("gate")


def test_a_shallow_clone_fetches_its_base_or_says_that_it_cannot(desk, tmp_path, monkeypatch):
    edit = desk.edit()
    commit(desk.folder, {"memories/key.md": TOKEN})
    clones = [tmp_path / name for name in ("default", "ci", "named", "cut-off")]
    for clone in clones:
        git(tmp_path, "clone", "-q", "--depth=1", "-b", edit.branch, desk.folder.as_uri(), clone)
    reports = [desk.gate(clones[0]), desk.gate(clones[2], base="origin/main")]
    git(clones[3], "remote", "set-url", "origin", tmp_path / "gone")
    assert "shallow" in call("gate", "--base", "origin/main", "-H", clones[3], expect=2).stderr
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    for report in (*reports, desk.gate(clones[1])):
        assert report.passed
        assert [each.id for each in report.edits] == [edit.id]
        assert report.base == git(desk.folder, "rev-parse", "main")


def test_a_first_harness_is_gated_and_other_work_is_not(desk):
    project = desk.bench.workspace
    git(project, "switch", "-qc", "work")
    commit(project, {".harness/harness.yaml": "format: 1\n", ".harness/evals/bad.yaml": "tusk: 1\n"})
    assert ".harness/evals/bad.yaml: " in causes(desk.gate(project))
    assert "evals/bad.yaml" in harness("check", cwd=project, expect=1).stdout
    commit(project, {"code.py": TOKEN})
    report = desk.gate(project, base="HEAD~1")
    assert report.passed
    assert {level.status for level in report.levels.values()} == {"not run"}
    assert report.text.startswith("### Gate: not run")
    assert desk.gate(project, base="HEAD~1", form="junit").text.count("<skipped") == 4


def test_the_command_gates_one_edit_and_exits_by_the_result(desk, tmp_path):
    desk.bench.configure("gate: {require: {memory: live}}")
    edit = desk.edit()
    out = tmp_path / "gate.json"
    done = harness("gate", edit.id[:8], "--format", "json", "-o", out, cwd=desk.folder, expect=1)
    assert "demands the live level for a changed memory" in done.stdout
    assert json.loads(out.read_text())["levels"]["live"]["status"] == "not run"
    assert harness("gate", "--base", "HEAD", "--json", cwd=desk.folder).json["passed"]
    assert "not a revision" in harness("gate", "--base", "nowhere", cwd=desk.folder, expect=2).stderr


def test_a_new_file_that_does_not_fit_its_schema_is_a_warning(desk):
    base = git(desk.folder, "rev-parse", "HEAD")
    commit(desk.folder, {"skills/s/SKILL.md": "---\nname: s\n---\nDo it.\n"})
    findings = desk.gate(base=base).levels.static.findings
    assert [each.severity for each in findings if "skill.json" in each.message] == ["warning"]


def test_a_pending_edit_is_shown_and_gated_as_it_would_land_now(desk):
    lines = "def one():\n    return {}\n" + "\n" * 8 + "def two():\n    return {}"
    desk.bench.configure(files=skill(lines.format(1, 2)))
    edit = desk.update("calc", {"skill.py": lines.format(1, 3) + "\n"})
    assert desk.gate(edit=edit).passed
    assert "has changed since" not in desk.call("review").stdout
    commit(desk.folder, skill(lines.format("1 + 0", 2), "def test_two(): assert skill.two() == 2"))
    assert "has changed since" in desk.call("review").stdout
    assert "tests fail" in causes(desk.gate(edit=edit))
    assert desk.json("review", edit.id).applies
    commit(desk.folder, skill(lines.format(1, 4)))
    assert "no longer applies" in causes(desk.gate(edit=edit))
    assert "pending, no longer applies" in harness("review", cwd=desk.folder).stdout
