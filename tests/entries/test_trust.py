import re

import pytest

from tests.support.folder import Folder
from tests.support.shell import call, commit, git, write


def waits_for(folder, files):
    write(folder.folder, files)
    return folder.untrusted()


def test_a_harness_with_no_powers_needs_no_trust(empty):
    files = {"skills/s/SKILL.md": "Only words", "agents/a.md": "---\nsandbox: network\n---\n"}
    assert waits_for(empty, files) == []


@pytest.mark.parametrize(
    "setting",
    [
        "sandbox: network",
        "sandbox: {writable: /data}",
        "sandbox: {env: TOKEN}",
        "sandbox: {devices: /dev/gpu}",
        "sandbox: {git: writable}",
        "sandbox: {wrapper: box run}",
        "kernel: {python: ./python}",
        "requirements: pandas",
        "models: {a: {name: x, base_url: 'https://example.com'}}",
        "models: {a: {name: x, api_key_command: vault}}",
        "mcp: {a: {command: serve}}",
        "notify: {command: say}",
        "schedules: {a: {cron: '0 0 * * *', prompt: Go}}",
    ],
)
def test_each_power_needs_trust(empty, setting):
    write(empty.folder, {"harness.yaml": setting})
    said = empty.refusal("run", "Go.")
    assert said.count("\n  - ") == 1
    assert re.search(r"`harness trust`.*`--trust`", said)


def test_trust_is_asked_again_for_changed_settings_but_not_for_changed_code(empty):
    skill = {"skills/s/SKILL.md": "s", "skills/s/skill.py": "a = 1"}
    write(empty.folder, skill | {"harness.yaml": "mcp: {a: {command: x, env: {A: b}}}"})
    empty.call("trust")
    assert waits_for(empty, {"skills/s/skill.py": "a = 2"}) == []
    assert len(waits_for(empty, {"harness.yaml": "mcp: {a: {command: x, env: {A: c}}}"})) == 1
    empty.call("trust", "--revoke")
    assert "run the code of its skills" in empty.untrusted()


def test_your_own_changes_stay_trusted_and_those_from_a_remote_do_not(tmp_path):
    mine, theirs, remote = Folder(tmp_path / "mine"), tmp_path / "theirs", tmp_path / "remote"
    call("init", mine.folder)
    write(mine.folder, {"harness.yaml": "sandbox: network\n"})
    assert mine.untrusted() == []
    commit(mine.folder, {"harness.yaml": "requirements: [mine]\n"})
    git(tmp_path, "init", "-q", "--bare", remote)
    git(mine.folder, "remote", "add", "origin", remote)
    git(mine.folder, "push", "-qu", "origin", "main")
    assert mine.untrusted() == []

    git(tmp_path, "clone", "-q", remote, theirs)
    call("init", theirs)
    assert Folder(theirs).untrusted()
    commit(theirs, {"harness.yaml": "requirements: [mine, theirs]\n"})
    git(theirs, "push", "-q")
    git(mine.folder, "pull", "-q")
    assert mine.untrusted() == ["install the package theirs"]
    commit(mine.folder, {"harness.yaml": "requirements: [mine, theirs, more]\n"})
    assert mine.untrusted() == ["install the package theirs"]
