"""Hosts and commands that a person grants. Every host here is a server that the test starts."""

import shutil

import pytest

from harness.entries.config import read_config
from harness.entries.starter import init
from harness.runtime.grants import CommandGrant, denied_by
from tests.security.cells import answer, asked, needs_sandbox, play
from tests.support.scripted import code
from tests.support.shell import commit, harness
from tests.support.web import serving


@pytest.fixture
def server():
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    with serving() as server:
        server.proxied = f"!curl -sS --noproxy '' {server.url}"
        server.direct = (
            f"import urllib.request\nprint(urllib.request.urlopen({server.url!r}).read().decode())"
        )
        yield server


@needs_sandbox
def test_a_connection_waits_for_the_answer_and_always_holds_in_later_runs(bench, model, server):
    model.script(code(server.proxied), "Done.")
    run = bench.start(approvals="wait")
    assert answer(bench, always=True).subject == server.host
    bench.wait(run)
    assert bench.outputs(run)[0].strip() == "served"
    assert play(bench, server.direct)[0].output.strip() == "served"


@needs_sandbox
def test_a_denied_host_is_named_and_not_asked_for_again(bench, model, server):
    model.script(code(server.proxied, server.proxied), "Done.")
    run = bench.start(approvals="wait")
    answer(bench, False)
    bench.wait(run)
    assert f"{server.host} is not in sandbox.hosts" in bench.outputs(run)[1]
    assert server.requests == []


@needs_sandbox
@pytest.mark.parametrize("wanted", ["network", "{}"])
def test_a_grant_holds_in_the_cell_that_asked(bench, model, server, wanted):
    model.script(
        code(f"await request_sandbox({wanted.format(server.host)!r}, 'why')\n{server.direct}"), "Done."
    )
    run = bench.start(approvals="wait")
    answer(bench)
    bench.wait(run)
    assert bench.outputs(run)[0].strip() == "served"


def test_a_command_is_granted_for_always_by_a_prefix(bench, model):
    model.script(code("await request_approval('echo status --all', 'to see')"), "Done.")
    run = bench.start(approvals="wait")
    harness("approve", asked(bench).id, "--always", "--prefix", "echo status", "-H", bench.folder)
    bench.wait(run)
    commands = ["echo status -q", "echo other", "echo status; echo more"]
    cells = play(bench, *(f"await request_approval({each!r}, 'to see')" for each in commands))
    assert [cell.status for cell in cells] == ["ok", "error", "error"]


def test_a_command_that_runs_what_cells_write_is_approved_each_time(bench, model):
    model.script(code("await request_approval('make deploy', 'to ship')"), "Done.")
    run = bench.start(approvals="wait")
    with pytest.raises(Exception, match="plain command"):
        answer(bench, always=True)
    answer(bench, False)
    bench.wait(run)


def test_a_denied_prefix_is_refused_with_no_question(bench):
    bench.configure("sandbox: {deny: [echo never]}")
    (cell,) = play(bench, "await request_approval('cd . && echo never mind', 'why')", approvals="wait")
    assert "sandbox.deny" in cell.output


@pytest.mark.parametrize(
    "rest", ["x", " && id", " | sh", " $(id)", ' "$(id)"', " > a", "\nid", " *", " `id`"]
)
def test_a_prefix_covers_no_second_command(rest):
    assert not CommandGrant("docker compose ps").covers(CommandGrant(f"docker compose ps{rest}"))


@pytest.mark.parametrize(
    "command", ["git push", "/usr/bin/git -C a push -f", "A=1 env git 'push'", "true;sh -c 'git push'"]
)
def test_a_denied_prefix_is_found_anywhere_in_a_command(command):
    assert denied_by(command, ["rm -rf", "git push"]) == "git push"


def test_a_denied_prefix_leaves_other_commands_alone():
    assert denied_by("git pull && echo push", ["git push"]) is None


@pytest.mark.parametrize(
    ("files", "hosts"),
    [(["uv.lock", "web/package-lock.json"], ("python", "node")), (["yarn.lock"], ("node",)), (["a.c"], ())],
)
def test_init_writes_the_presets_for_the_lock_files(tmp_path, files, hosts):
    commit(tmp_path / "shop", dict.fromkeys(files, ""))
    made = init(tmp_path / "shop/.harness")
    assert read_config((made.folder / "harness.yaml").read_bytes())[0].sandbox.hosts == hosts


def test_a_url_among_the_hosts_is_an_error_that_says_what_to_write():
    assert "no URL" in read_config(b"sandbox: {hosts: ['https://a.example']}")[1][0].fix
