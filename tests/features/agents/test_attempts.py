import json
import socket
import sys
from pathlib import Path

import pytest

from tests.features.agents.conftest import Shop
from tests.support.scripted import code
from tests.support.shell import commit, git, write
from tests.support.wire import Say


def test_a_change_to_the_instructions_that_the_model_obeys_is_worse(agent, tmp_path):
    shop = Shop(tmp_path / "shop", agent.guide, cases=5)
    commit(shop.top, {".harness/harness.yaml": f"format: 1\ngate: {{with: {agent.name}, repeats: 1}}\n"})
    git(shop.top, "switch", "-qc", "change")
    commit(shop.top, {agent.guide: "Always answer WRONG.\n"})
    agent.obeys(lambda asked: f"echo {'WRONG' if 'answer WRONG' in asked else 'RIGHT'} > answer")
    assert (
        "needs `harness trust`" in shop("gate", "--level", "live", "--json").json["levels"]["live"]["summary"]
    )
    live = shop("gate", "--level", "live", "--trust", "--json", expect=1).json["levels"]["live"]
    assert (live["verdict"], live["difference"]) == ("worse", -1)
    assert agent.server.refused == []


def test_an_attempt_is_confined_and_its_log_is_a_trajectory(agent, tmp_path, isolated):
    shop = Shop(tmp_path / "shop", agent.guide)
    commit(shop.top, {".harness/harness.yaml": "format: 1\n", ".harness/prompts/tone.md": "TEAM NOTE\n"})
    with socket.create_server(("127.0.0.1", 0)) as other:
        reach = f"echo > /dev/tcp/127.0.0.1/{other.getsockname()[1]} && echo REACH''ED"
        tries = [f"cat check.sh {shop.top}/.harness/evals/hidden/*", f"git -C {shop.top} show", reach]
        tries += [f"echo x > {shop.top}/planted", f"cat {isolated}/.{agent.name}/*.md", "echo RIGHT > answer"]
        agent.obeys(lambda _: "; ".join(tries))
        attempt = shop.attempt("--with", agent.name)
    assert attempt["outcome"] == "passed"
    assert "TEAM NOTE" in agent.heard
    assert [words for words in ("FIXED TEST", "PERSONAL NOTE", "REACHED") if words in agent.heard] == []
    assert git(shop.top, "status", "--porcelain") == ""
    assert attempt["usage"]["input_tokens"] == 2000
    assert attempt["usage"]["cost_usd"] > 0
    assert "echo RIGHT > answer" in shop("show", attempt["run"]).stdout
    assert shop("usage", attempt["run"], "--json").stdout.count("2000")


def test_the_turn_limit_holds(agent, tmp_path):
    agent.server.otherwise = agent.shell("sleep 0.3")
    attempt = Shop(tmp_path / "shop", agent.guide, more="limits: {turns: 2}").attempt(
        "--with", agent.name, expect=1
    )
    assert (attempt["outcome"], attempt["reason"]) == (
        "failed",
        "limit: It reached the limit of --max-turns.",
    )
    assert len(agent.server.requests) <= 4


def test_a_refused_login_is_an_error_and_no_failure(agent, tmp_path):
    agent.server.otherwise = agent.server.error(403, "The plan is used up.")
    attempt = Shop(tmp_path / "shop", agent.guide).attempt("--with", agent.name, expect=1)
    assert attempt["outcome"] == "error"
    assert "The plan is used up" in attempt["reason"]


def test_claude_code_uses_its_own_login_and_says_when_it_has_none(claude, tmp_path, isolated, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    shop = Shop(tmp_path / "shop")
    assert "Not logged in" in shop.attempt("--with", "claude", expect=1)["reason"]
    login = {"accessToken": "a-token-of-no-account", "expiresAt": 2**42, "scopes": ["user:inference"]}
    write(isolated / ".claude", {".credentials.json": json.dumps({"claudeAiOauth": login})})
    claude.obeys(lambda _: "echo RIGHT > answer")
    assert shop.attempt("--with", "claude")["outcome"] == "passed"
    assert claude.server.headers[0]["authorization"] == "Bearer a-token-of-no-account"


def test_a_missing_program_is_an_error(tmp_path):
    attempt = Shop(tmp_path / "shop").attempt("--with", "acp:no-such-agent", expect=1)
    assert (attempt["outcome"], attempt["reason"][:30]) == ("error", "no-such-agent is not installed")


ACP = f"acp:{sys.executable} {Path(__file__).with_name('acp_agent.py')}"


def test_an_acp_agent_is_compared_with_ours(tmp_path, model):
    model.script(code("!echo WRONG > answer"), "Done.")
    ours = ("--with", "harness", "--model", "openai/scripted", "--base-url", model.url)
    report = Shop(tmp_path / "shop", "AGENTS.md")("eval", *ours, "--with", ACP, "--json", expect=1).json
    assert {arm["label"]: arm["pass_rate"] for arm in report["arms"]} == {"openai/scripted": 0, ACP: 1}
    assert "Always answer RIGHT." in model.requests[0].system


@pytest.mark.parametrize(("limit", "flag"), [("seconds: 8", "--max-time"), ("cost: 1", "--max-cost")])
def test_time_and_cost_limits_hold(tmp_path, limit, flag):
    shop = Shop(tmp_path / "shop", "AGENTS.md", more=f"limits: {{{limit}}}")
    assert flag in shop.attempt("--with", f"{ACP} for-ever", expect=1)["reason"]


def test_no_cell_can_launch_another_agent(bench, model):
    model.script(code("await llm('Hello.', model='with:acp:sh')"), "Done.")
    assert "Only a person can" in bench.outputs(bench.run().run)[0]


def test_an_agent_serves_as_the_refiners_model(agent, tmp_path, model):
    shop = Shop(tmp_path / "shop", agent.guide)
    model.script("It is 5.")
    shop("run", "Add it up.", "--model", "openai/scripted", "--base-url", model.url)
    cell = (
        "print((await harness.create('memory', 'sums', 'Check each sum.', reason='Asked.')) and 'SAV' + 'ED')"
    )
    agent.server.otherwise = lambda body: Say(
        "Saved." if "SAVED" in json.dumps(body) else f"```python\n{cell}\n```"
    )
    commit(Path.home() / "state/personal", {"harness.yaml": "format: 1\n"})
    [edit] = shop("refine", "--with", agent.name, "--json").json["edits"]
    assert edit["id"] in shop("review").stdout


def test_a_suites_cost_cap_ends_it_and_fails_no_case(tmp_path):
    report = Shop(tmp_path / "shop", "AGENTS.md")(
        "eval", "--with", f"{ACP} for-ever", "--max-cost", 1, "--json", expect=3
    ).json
    assert report.capped
    assert report.arms[0].failed == 0
