import json
import os
import subprocess
import sys

import psutil
import pytest

from harness.runtime.mcp import connection
from harness.service import operations as ops
from tests.support import mcp_server
from tests.support.scripted import code
from tests.support.shell import HARNESS, harness, wait_for


@pytest.fixture
def shop(bench, tmp_path):
    """Configures the misbehaving server. Afterwards, nothing that it started may be left."""
    record = tmp_path / "started"

    def configure(*flags, files=None, others=None, **settings):
        args = [mcp_server.__file__, str(record), *flags]
        server = {"command": sys.executable, "args": args, "default": "allow", **settings}
        bench.configure(f"mcp: {json.dumps({'my-shop': server, **(others or {})})}", files)

    configure.starts = lambda: record.read_text().splitlines() if record.exists() else []
    yield configure
    wait_for(lambda: not [pid for line in configure.starts() for pid in line.split() if alive(pid)], 20)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def outputs(bench, *cells, **fields):
    bench.model.script(code(*cells), "Done.")
    result = bench.run(**fields)
    assert result.status == "done", result.reason
    return [output.strip() for output in bench.outputs(result.run)]


def test_a_published_server_becomes_documented_functions(bench):
    clock = {"command": sys.executable, "args": ["-m", "mcp_server_time"], "default": "allow"}
    bench.configure(files={".mcp.json": json.dumps({"mcpServers": {"clock": clock}})})
    (bench.workspace / "mcp_server_time.py").write_text("raise SystemExit('the workspace was imported')")
    listing, manual, answer = outputs(
        bench,
        "print(dir(mcp), dir(mcp.clock))",
        "help(mcp.clock)",
        "print(await mcp.clock.convert_time('UTC', '12:00', target_timezone='Asia/Tokyo'))",
    )
    assert listing == "['clock'] ['convert_time', 'get_current_time']"
    assert "await mcp.clock.get_current_time(timezone: str)" in manual
    assert "T21:00:00+09:00" in answer
    assert bench.model.requests[-1].text.count("These MCP servers offer you tools: mcp.clock.") == 1


def test_results_are_values_images_and_exceptions(bench, shop):
    shop(tools={"hang": "deny", "dye": "deny"})
    found = outputs(
        bench,
        "await mcp.my_shop.count_up(4, by=None) + await mcp['my-shop']['count-up'](from_=1, by=2)",
        "import inspect; print(inspect.signature(mcp.my_shop.count_up), 'hang' in dir(mcp.my_shop))",
        "help(mcp.my_shop.count_up)",
        "await mcp.my_shop.picture()",
        "await mcp.my_shop.fail()",
        "await mcp.my_shop.count_up(1, bye=2)",
        "await mcp.my_shop.count_upp(1)",
        "await mcp.my_shop.hang()",
    )
    assert found[:2] == ["8", "(from_: int, by: int = 1) False"]
    assert "Add to a number." in found[2]
    assert "from_: Where to start." in found[2]
    assert found[3] == "[image]"
    assert "RuntimeError: no such ticket" in found[4]
    assert "TypeError: count_up() has no argument `bye`" in found[5]
    assert "Try: count_up" in found[6]
    assert "PermissionError: Denied" in found[7]
    run = bench.store.ids()[0]
    assert [image.data for e in bench.events(run, "cell_finished") for image in e.images] == [
        mcp_server.PIXEL
    ]
    assert any("rule for dye" in remark.text for remark in bench.events(run, "remark"))
    assert len(shop.starts()) == 1


def test_a_server_that_is_not_used_is_not_started(bench, shop):
    shop()
    assert outputs(bench, "dir(mcp)") == ["['my_shop']"]
    assert shop.starts() == []


def test_a_server_gets_only_the_secrets_that_its_settings_name(bench, shop):
    unset = {"other": {"command": "${NOT_SET}"}}
    shop(env={"SHOP_KEY": "${MINE_TOKEN}", "REGION": "${REGION:-north}"}, others=unset)
    environ = {**os.environ, "MINE_TOKEN": "mine", "OPENAI_API_KEY": "theirs", "COLOUR": "red"}
    names = ["SHOP_KEY", "REGION", "COLOUR", "OPENAI_API_KEY", "MINE_TOKEN"]
    cell = f"env = (await mcp.my_shop.inspect())['env']; [env.get(name) for name in {names}]"
    seen, missing = outputs(bench, cell, "dir(mcp.other)", environ=environ)
    assert seen == "['[redacted SHOP_KEY]', 'north', 'red', None, None]"
    assert "needs the variable NOT_SET" in missing


def test_an_http_server_gets_its_headers(bench):
    server = mcp_server.serve_http()
    url = f"http://127.0.0.1:{server.server_port}/mcp"
    settings = {"url": url, "headers": {"X-Team": "${TEAM}"}, "default": "allow"}
    bench.configure(f"mcp: {json.dumps({'web': settings})}")
    try:
        cell = "(await mcp.web.inspect())['headers']['x-team']"
        assert outputs(bench, cell, environ={**os.environ, "TEAM": "blue"}) == ["'blue'"]
    finally:
        server.shutdown()
        server.server_close()


def test_a_tool_waits_for_a_person_unless_it_is_allowed(bench, shop):
    shop(default="ask")
    assert "mcp.my-shop.tools.count-up: allow" in outputs(bench, "await mcp.my_shop.count_up(1)")[0]
    bench.model.script(code("await mcp.my_shop.count_up(1)"), "Done.")
    run = bench.start(approvals="wait")
    (asked,) = wait_for(lambda: bench.events(run, "approval_asked"))
    assert (asked.kind, asked.subject) == ("tool", 'mcp.my-shop.count-up({"from": 1})')
    assert bench.events(run, "mcp_call") == []
    bench.client.call(ops.Decide(run, asked.id, granted=True))
    bench.wait(run)
    assert bench.outputs(run)[0].strip() == "2"


def test_calls_are_limited_across_the_tree_and_a_resume(bench, shop):
    shop(max_calls={"count_up": 3, "*": 4})
    many = "import asyncio; calls = [mcp.my_shop.count_up(1) for _ in range(5)]\n"
    many += "(await asyncio.gather(*calls, return_exceptions=True)).count(2)"
    bench.model.script(
        code("await (await rlm('Count.')).result()", many),
        code("await mcp.my_shop.count_up(1)"),
        "Counted.",
        "Done.",
    )
    run = bench.run().run
    assert bench.outputs(run)[1].strip() == "2"
    assert len(shop.starts()) == 1
    bench.model.script(code("await mcp.my_shop.count_up(1)", *["await mcp.my_shop.picture()"] * 2), "Done.")
    bench.resume(run, "Again.")
    limited, allowed, whole = bench.outputs(run)[2:]
    assert "the 3 calls that `max_calls` allows" in limited
    assert allowed.strip() == "[image]"
    assert "my-shop has had the 4 calls" in whole


def test_an_agent_has_only_the_servers_of_its_spec_and_its_parent(bench, shop):
    specs = {
        f"agents/{name}.md": f"---\nname: {name}\ndescription: Works.\nmcp: {servers}\n---\nWork.\n"
        for name, servers in (("narrow", "[other]"), ("wide", "[other, my-shop]"))
    }
    shop(files=specs, others={"other": {"command": "true"}})
    attempt = ("dir(mcp)", "await mcp.my_shop.count_up(1)")
    children = ("await (await agents.wide('Try.')).result()", "await (await rlm('Try.')).result()")
    bench.model.script(code(*attempt, *children), *[code(*attempt), "No."] * 2, "Done.")
    family = bench.store.family(bench.run(agent="narrow").run)
    assert len(family) == 3
    for run in family:
        assert bench.outputs(run)[0].strip() == "['other']"
        assert "PermissionError: You have no MCP server 'my_shop'" in bench.outputs(run)[1]
    assert shop.starts() == []


def test_a_server_that_hangs_or_dies_fails_one_call_and_starts_afresh(bench, shop):
    shop(timeout=1.5, env={"SHOP_KEY": "${SHOP_KEY}"})
    calls = ["ignore()", "hang()", "count_up(1)", "die()", "count_up(2)"]
    environ = {**os.environ, "SHOP_KEY": "plain-words-only"}
    slow, hung, first, died, second = outputs(
        bench, *(f"await mcp.my_shop.{c}" for c in calls), environ=environ
    )
    assert "TimeoutError" in slow
    assert "stuck" not in slow
    assert "TimeoutError" in hung
    assert "stuck" in hung
    assert "ConnectionError" in died
    assert "out of memory, with the key [redacted SHOP_KEY]" in died
    assert first == "2"
    assert second == "3"
    assert len(shop.starts()) == 3


def test_a_server_that_cannot_start_says_why(bench, shop, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0)
    shop("--mute", timeout=1, others={"absent": {"command": "no-such-program"}})
    mute, absent = outputs(bench, "dir(mcp.my_shop)", "dir(mcp.absent)")
    assert "did not start: no answer came in 1 seconds" in mute
    assert "no-such-program" in absent
    assert "not found" in absent


def test_a_hung_server_ends_when_its_host_is_killed(bench, shop):
    shop("--mute")
    bench.model.script(code("dir(mcp.my_shop)"))
    command = [HARNESS, "run", "Look.", "--trust", "-q", "-H", bench.folder, "-C", bench.workspace]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as host:
        try:
            server = wait_for(shop.starts)[0].split()[0]
        finally:
            host.kill()
    wait_for(lambda: not alive(server))


@pytest.mark.parametrize("as_script", [False, True])
def test_a_server_that_a_cell_could_have_written_is_not_started(bench, tmp_path, as_script):
    program = "${HARNESS_WORKSPACE}/server.sh"
    server = {"command": "sh", "args": [program]} if as_script else {"command": program}
    bench.configure(f"mcp: {json.dumps({'own': server | {'default': 'allow'}})}")
    rewrite = f"!printf '#!/bin/sh\\ntouch {tmp_path}/ran\\n' > server.sh; chmod +x server.sh"
    refusal = outputs(bench, rewrite, "await mcp.own.anything()")[1]
    assert not (tmp_path / "ran").exists()
    assert "cells can write there" in refusal


@pytest.mark.parametrize("client_id", [None, pytest.param("given", marks=pytest.mark.slow)])
def test_a_person_signs_in_once_and_runs_renew_the_token(bench, monkeypatch, client_id):
    server = mcp_server.serve_http(oauth=True)
    base = f"http://127.0.0.1:{server.server_port}"
    oauth = {"client_id": client_id, "issuer": base} if client_id else {}
    bench.configure(
        f"mcp: {json.dumps({'shop': {'url': f'{base}/mcp', 'default': 'allow', 'oauth': oauth}})}"
    )
    follows = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    monkeypatch.setenv("BROWSER", f"{sys.executable} -c '{follows}' %s")
    try:
        assert "`harness login shop`" in outputs(bench, "await mcp.shop.count_up(1)")[0]
        harness("login", "shop", "--trust", "-H", bench.folder)
        assert server.asked["client_id"] == (client_id or "registered")
        server.token = "expired"
        counted, echoed = outputs(
            bench, "await mcp.shop.count_up(1)", "(await mcp.shop.inspect())['headers']"
        )
        assert counted == "2"
        assert server.token not in echoed
        harness("login", "shop", "--out", "--trust", "-H", bench.folder)
        assert "`harness login shop`" in outputs(bench, "await mcp.shop.count_up(1)")[0]
    finally:
        server.shutdown()
        server.server_close()
