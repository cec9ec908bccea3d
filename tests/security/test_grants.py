"""Hosts and commands that a person grants. Every host here is a server that the test starts."""

import shutil

import pytest

from tests.security.cells import answer, asked, needs_sandbox, play
from tests.support.checkout import compiled_at
from tests.support.scripted import code
from tests.support.shell import call, commit, harness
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


def requested(bench, *commands):
    return play(bench, *(f"await request_approval({each!r}, 'to see')" for each in commands))


def test_a_command_is_granted_for_always_by_a_prefix_which_covers_no_second_command(bench, model):
    model.script(code("await request_approval('echo status --all', 'to see')"), "Done.")
    run = bench.start(approvals="wait")
    harness("approve", asked(bench).id, "--always", "--prefix", "echo status", "-H", bench.folder)
    bench.wait(run)
    rests = ["x", "; id", " && id", " | sh", " $(id)", ' "$(id)"', " > a", "\nid", " *", " `id`"]
    covered, *others = requested(
        bench, "echo status -q", "echo other", *(f"echo status{rest}" for rest in rests)
    )
    assert covered.status == "ok"
    assert [cell.output for cell in others if "PermissionError" not in cell.output] == []


def test_a_denied_prefix_is_found_anywhere_in_a_command_and_leaves_others_alone(bench):
    bench.configure("sandbox: {deny: [rm -rf, git push]}")
    commands = ["git push", "/usr/bin/git -C a push -f", "A=1 env git 'push'", "true;sh -c 'git push'"]
    other, *denied = requested(bench, "git pull && echo push", *commands)
    assert "sandbox.deny" not in other.output
    assert [cell.output for cell in denied if "sandbox.deny" not in cell.output] == []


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
    ("files", "hosts"),
    [(["uv.lock", "web/package-lock.json"], ("python", "node")), (["yarn.lock"], ("node",)), (["a.c"], ())],
)
def test_init_writes_the_presets_for_the_lock_files(tmp_path, files, hosts):
    commit(tmp_path / "shop", dict.fromkeys(files, ""))
    call("init", "-C", tmp_path / "shop")
    assert compiled_at(tmp_path / "shop/.harness").config.sandbox.hosts == hosts
