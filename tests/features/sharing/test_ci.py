import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.shell import commit, git, write

COMMIT = "0123456789abcdef" * 2 + "01234567"
FROM_GIT = {"url": "https://me:pw@example.com/gh.git", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}
PINNED = f"git-harness @ git+https://example.com/gh.git@{COMMIT}"
WORKFLOW = ".github/workflows/harness-gate.yml"


@pytest.mark.parametrize(
    ("record", "source"),
    [
        (FROM_GIT, PINNED),
        (
            {"url": "https://example.com/a.whl", "archive_info": {"hashes": {"sha256": "ab"}}},
            "git-harness @ https://example.com/a.whl#sha256=ab",
        ),
        ({"url": "file:///src", "dir_info": {}}, None),
        ({**FROM_GIT, "url": "file:///src"}, None),
        ({**FROM_GIT, "url": "https://example.com/${{ secrets.A }}"}, None),
        (None, None),
    ],
)
def test_the_runner_is_pinned_to_its_source_and_never_to_a_name(us, installed_from, record, source):
    installed_from(record)
    us("init", "--ci", "github")
    assert us.yaml(WORKFLOW)["jobs"]["gate"]["env"]["HARNESS_SOURCE"] == (source or "")


def test_an_existing_harness_gets_a_workflow_with_least_privilege_and_owners(us, installed_from):
    installed_from(FROM_GIT)
    write(us.folder, {"staged.txt": "mine"})
    git(us.folder, "add", "staged.txt")
    assert us("init", "--ci", "github")["ci"] == {"written": [WORKFLOW, ".github/CODEOWNERS"], "warnings": []}
    workflow = YAML().load(us.text(WORKFLOW))
    assert (workflow["on"], workflow["permissions"]) == (
        ["pull_request", "merge_group"],
        {"contents": "read"},
    )
    assert workflow["jobs"]["gate"]["env"].items() >= {"HARNESS_SOURCE": PINNED, "HARNESS_DIR": "."}.items()
    assert "/harness.yaml test@example.com\n" in us.text(".github/CODEOWNERS")
    before = us.state
    assert before[1] == "A  staged.txt"
    assert us("init", "--ci", "github")["ci"] == {"written": [], "warnings": []}
    assert us.state == before


def test_a_local_install_and_a_teams_own_files_get_warnings(us, installed_from):
    installed_from({"url": "file:///src", "dir_info": {}})
    commit(us.folder, {".gitlab-ci.yml": "stages: [test]\n", "CODEOWNERS": "* @us\n"})
    source, include, owners = us("init", "--ci", "gitlab")["ci"]["warnings"]
    assert "fill in HARNESS_SOURCE" in source
    assert "include:" in include
    assert "/evals " in owners
    assert (
        YAML().load(us.text(".gitlab/harness-gate.yml"))["harness-gate"]["variables"]["HARNESS_SOURCE"] == ""
    )
    assert us.text(".gitlab-ci.yml") == "stages: [test]\n"
    assert us.text("CODEOWNERS") == "* @us\n"


@pytest.mark.parametrize(
    ("theirs", "stage", "on_requests"),
    [
        (None, "test", True),
        ("tests: {script: make}", "test", False),
        ("stages: [.pre, build, check]\ntests: {stage: check, script: make}", "build", False),
        ("workflow: {rules: [{if: '$CI_PIPELINE_SOURCE == \"merge_request_event\"'}]}", "test", True),
        ("tests: {script: make, rules: [{if: $CI_MERGE_REQUEST_IID}]}", "test", True),
        ("tests: {script: make, only: [merge_requests]}", "test", True),
        ("workflow: {rules: [{if: $CI_MERGE_REQUEST_ID, when: never}, {when: always}]}", "test", False),
        ("stages: [qa]\ntests: {script: [!reference [.a, script]], only: [merge_requests]}", "qa", True),
    ],
)
def test_gitlabs_job_joins_the_pipeline_that_the_projects_tests_are_in(us, theirs, stage, on_requests):
    if theirs:
        commit(us.folder, {".gitlab-ci.yml": theirs})
    us("init", "--ci", "gitlab")
    job = YAML().load(us.text(".gitlab/harness-gate.yml"))["harness-gate"]
    assert job["stage"] == stage
    assert ["merge_request_event" in rule["if"] for rule in job["rules"]] == [on_requests]


def test_giteas_workflow_goes_beside_those_that_the_project_has(us):
    commit(us.folder, {".github/workflows/tests.yml": "on: push\n"})
    assert us("init", "--ci", "gitea")["ci"]["written"] == [WORKFLOW]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
@pytest.mark.parametrize(("forge", "record"), [("github", FROM_GIT), ("github", None), ("gitea", FROM_GIT)])
def test_actionlint_accepts_the_workflow(us, installed_from, forge, record):
    installed_from(record)
    path = us("init", "--ci", forge)["ci"]["written"][0]
    done = subprocess.run(["actionlint", path], cwd=us.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_pre_commit_hook_is_valid():
    from pre_commit.clientlib import load_manifest

    [hook] = load_manifest(str(Path(__file__).parents[3] / ".pre-commit-hooks.yaml"))
    assert (hook["entry"], hook["pass_filenames"]) == ("harness check", False)
