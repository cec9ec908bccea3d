import pytest

from harness.entries import trust
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.starter import init
from harness.entries.trees import snapshot
from tests.support.shell import commit, git, write


def missing(repository):
    return trust.missing(repository, compile_tree(repository, snapshot(repository)))


def test_a_harness_with_no_powers_needs_no_trust(repository, build):
    compiled = build({"skills/s/SKILL.md": "Only words", "agents/a.md": "---\nsandbox: network\n---\n"})
    assert trust.missing(repository, compiled) == []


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
def test_each_power_needs_trust(repository, build, setting):
    compiled = build({"harness.yaml": setting})
    with pytest.raises(trust.Untrusted, match=r"`harness trust`.*`--trust`") as raised:
        trust.require(repository, compiled)
    assert len(raised.value.powers) == 1


def test_trust_is_asked_again_for_changed_settings_but_not_for_changed_code(repository, build):
    skill = {"skills/s/SKILL.md": "s", "skills/s/skill.py": "a = 1"}
    trust.grant(repository, build(skill | {"harness.yaml": "mcp: {a: {command: x, env: {A: b}}}"}))
    assert trust.missing(repository, build({"skills/s/skill.py": "a = 2"})) == []
    assert len(trust.missing(repository, build({"harness.yaml": "mcp: {a: {command: x, env: {A: c}}}"}))) == 1
    trust.revoke(repository)
    assert "run the code of its skills" in missing(repository)


def test_your_own_changes_stay_trusted_and_those_from_a_remote_do_not(tmp_path):
    mine, theirs, remote = init(tmp_path / "mine"), tmp_path / "theirs", tmp_path / "remote"
    write(mine.folder, {"harness.yaml": "sandbox: network\n"})
    assert missing(mine) == []
    commit(mine.folder, {"harness.yaml": "requirements: [mine]\n"})
    git(tmp_path, "init", "-q", "--bare", remote)
    git(mine.folder, "remote", "add", "origin", remote)
    git(mine.folder, "push", "-qu", "origin", "main")
    assert missing(mine) == []

    git(tmp_path, "clone", "-q", remote, theirs)
    assert missing(init(theirs)) and missing(Repository.open(theirs))
    commit(theirs, {"harness.yaml": "requirements: [mine, theirs]\n"})
    git(theirs, "push", "-q")
    git(mine.folder, "pull", "-q")
    assert missing(mine) == ["install the package theirs"]
    commit(mine.folder, {"harness.yaml": "requirements: [mine, theirs, more]\n"})
    assert missing(mine) == ["install the package theirs"]
