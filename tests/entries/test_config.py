import json

import msgspec
import pytest
from ruamel.yaml import YAML

from harness.base import settings
from harness.entries.config import read_config
from tests.support.schemas import validate

SHORT = """
model: no
models: {a: openai/x}
rules: Be brief.
sandbox: off
adopt: pr
notify: {command: say done, when: failed}
limits: {cost: null}
"""


def test_shorthands_read_and_the_schema_allows_them():
    config, problems = read_config(SHORT.encode())
    assert problems == []
    assert (config.model, config.models["a"].name, config.rules) == ("no", "openai/x", ("Be brief.",))
    assert (config.sandbox.profile, config.adopt["skill"], config.limits.cost) == ("off", "pr", None)
    assert config.notify == (settings.Notify(command="say done", when=("failed",)),)
    validate(YAML().load(SHORT), "harness")
    validate(json.loads(msgspec.json.encode(config)), "harness")


@pytest.mark.parametrize(
    ("text", "severity", "said"),
    [
        (
            "format: 1\nlimits:\n  cots: 2\n",
            "warning",
            "line 3: `limits.cots` is unknown. Did you mean `cost`?",
        ),
        ("format: 2\n", "error", "Upgrade"),
        ("limits:\n  cost: 1,5\n", "error", "line 2: `limits.cost` is 1,5"),
        ("limits: {depth: 1.5}", "error", "whole number"),
        ("sandbox: netwrk", "error", "Did you mean `network`?"),
        ("models:\n  a: {base_url: x}", "error", "line 2: `models.a` has no `name`"),
        ("model: a\nmodel: b", "error", "line 2: `model` is set twice"),
        ("limits:\n\tcost: 1", "error", "line 2: This is not valid YAML"),
        ("limits:\n\xa0\xa0cost: 1", "error", "no-break space"),
        ("- a", "error", "mapping"),
    ],
)
def test_a_fault_is_named_with_its_line_and_fix(text, severity, said):
    [problem] = read_config(text.encode())[1]
    assert problem.severity == severity
    assert said in str(problem)


def test_keys_read_in_any_letter_case_but_names_keep_theirs():
    config, problems = read_config(b"Models: {Big: {Name: 1.10}}\nLIMITS: {Cost: 2}")
    assert config.models["Big"].name == "1.10"
    assert config.limits.cost == 2
    assert problems == []


def test_anchors_and_merges_work():
    config, _ = read_config(b"models:\n  a: &a {name: x, retries: 1}\n  b: {<<: *a, name: y}")
    assert config.models["b"] == settings.ModelSettings("y", retries=1)


@pytest.mark.parametrize("wrap", ['{"mcpServers": %s}', "%s"])
def test_servers_come_from_mcp_json_too(wrap):
    servers = wrap % '{"a": {"type": "stdio", "command": "one"}, "b": {"command": "two"}}'
    config, problems = read_config(b"mcp: {b: {command: mine}}", servers.encode())
    assert {name: s.command for name, s in config.mcp.items()} == {"a": "one", "b": "mine"}
    assert problems == []


@pytest.mark.parametrize(
    ("servers", "said"),
    [
        ('{"a": {"comand": "one"}}', "a has no `command` or `url`"),
        ('{"a": {"command": "one"}, "a": {"command": "two"}}', "`a` is set twice"),
        ('{"a": {"command": "one", "timeout": NaN}}', "`a.timeout` is NaN"),
        ('{"a": {"command": "one", "max_calls": {"*": Infinity}}}', "is Infinity"),
    ],
)
def test_a_fault_in_mcp_json_is_not_passed_over(servers, said):
    [problem] = read_config(b"", servers.encode())[1]
    assert said in str(problem)


def test_a_server_that_is_switched_off_is_not_offered():
    config, problems = read_config(b"", b'{"$schema": "x", "a": {"command": "one", "disabled": true}}')
    assert config.mcp == {}
    assert problems == []


def test_harness_yaml_sets_what_a_server_of_mcp_json_may_do():
    servers = b'{"a": {"command": "one", "args": ["x"], "default": "allow"}}'
    config, problems = read_config(b"mcp: {a: {default: ask, tools: {read: allow}}}", servers)
    assert config.mcp["a"] == settings.McpServer("one", ("x",), tools={"read": "allow"})
    assert problems == []
    assert "no `command`" in read_config(b"mcp: {b: {default: allow}}", servers)[1][0].cause


def test_a_url_among_the_hosts_is_an_error_that_says_what_to_write():
    assert "no URL" in read_config(b"sandbox: {hosts: ['https://a.example']}")[1][0].fix
