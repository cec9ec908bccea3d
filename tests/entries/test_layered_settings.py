import operator

import pytest

from harness.entries.layered_settings import join
from tests.support.checkout import compiled_at
from tests.support.shell import write


@pytest.fixture
def joined(empty):
    def compiled(text):
        write(empty.folder, {"harness.yaml": text})
        return compiled_at(empty.folder)

    return lambda **texts: join({layer: compiled(text) for layer, text in texts.items()})


@pytest.mark.parametrize(
    ("team", "project", "personal", "setting", "value"),
    [
        ("limits: {cost: 5}", "limits: {cost: 50}", "limits: {cost: null}", "limits.cost", 5),
        ("limits: {cost: 5}", "", "Limits: {Cost: 2}", "limits.cost", 2),
        ("", "limits: {cost: 50}", "", "limits.cost", 50),
        ("", "", "limits: {cost: 50}", "limits.cost", 10),
        ("", "", "limits: {turns: 9}", "limits.turns", 9),
        ("sandbox: workspace", "sandbox: off", "", "sandbox.profile", "workspace"),
        ("sandbox: network", "", "", "sandbox.profile", "network"),
        ("", "", "sandbox: off", "sandbox.profile", "workspace"),
        ("", "sandbox: network", "sandbox: readonly", "sandbox.profile", "readonly"),
        ("sandbox: {required: true}", "sandbox: {required: false}", "", "sandbox.required", True),
        ("sandbox: {git: readonly}", "sandbox: {git: writable}", "", "sandbox.git", "readonly"),
        ("sandbox: {env: [A, B]}", "sandbox: {env: [B, C]}", "", "sandbox.env", ("B",)),
        ("", "", "sandbox: {writable: [/srv]}", "sandbox.writable", ()),
        ("sandbox: {wrapper: jail}", "sandbox: {wrapper: env}", "", "sandbox.wrapper", ("jail",)),
        ("", "", "sandbox: {wrapper: env}", "sandbox.wrapper", ()),
        ("rules: [a, b]", "rules: [b, c]", "rules: d", "rules", ("a", "b", "c", "d")),
        ("evidence: hash-only", "evidence: excerpt", "", "evidence", "hash-only"),
        ("model: t", "", "model: me", "model", "t"),
        ("", "model: local", "roles: {refine: remote}", "roles", {}),
        ("roles: {judge: t}", "", "roles: {refine: me}", "roles", {"judge": "t", "refine": "me"}),
        ("adopt: {memory: pr}", "adopt: {memory: auto}", "", "adopt", {"memory": "review"}),
        ("adopt: {memory: auto}", "", "adopt: {memory: auto}", "adopt", {}),
        ("", "adopt: {skill: gated}", "adopt: {memory: auto}", "adopt", {"skill": "gated"}),
        ("sign: true", "", "sign: true", "sign", False),
        ("schedules: {a: {cron: '* * * * *', prompt: x}}", "", "", "schedules", {}),
    ],
)
def test_settings_join(joined, team, project, personal, setting, value):
    assert operator.attrgetter(setting)(joined(project=project, team=team, personal=personal)[0]) == value


def test_a_shared_setting_that_is_overruled_is_named(joined):
    overruled = joined(project="sandbox: off", team="sandbox: workspace", personal="sandbox: off")[1]
    assert {layer: [each.cause.split()[0] for each in found] for layer, found in overruled.items()} == {
        "project": ["`sandbox.profile`"]
    }
