"""The commands of docs/team.md, on a small Node project, a real Gitea and a scripted model."""

import json
import re
import shlex
from pathlib import Path

from tests.features.team.conftest import LESSON, SAVE, Clone, Hosted
from tests.support.scripted import code
from tests.support.shell import call, commit, git
from tests.test_docs import examples

PACKAGE = json.dumps({"name": "shop", "scripts": {"test": "node --test"}})


def module(name, body):
    """A function, and a test that wants 4 of it."""
    test = f"require('node:assert').equal(require('../{name}.js')(2), 4);\n"
    return {f"{name}.js": f"module.exports = (n) => {body};\n", f"test/{name}.test.js": test}


def scripted(asked):
    if not asked.get("tools"):
        return (
            json.dumps({"reason": "Fine.", "breaks_rule": False})
            if "breaks_rule" in asked.text
            else "Add taxes."
        )
    if asked["messages"][-1]["role"] == "tool":
        return "Done."
    if asked.task.startswith("Refine"):
        return code(SAVE)
    return code("!sed -i s/-/+/ rebates.js") if asked.task.startswith("Mend") else "It is 5."


def test_a_second_clone_gets_to_a_gated_request_with_no_case_written_by_hand(
    tmp_path, model, gitea, monkeypatch
):
    team = Hosted(tmp_path, model, gitea).begin({"package.json": PACKAGE})
    commit(team.theirs, module("taxes", "n * 2"), "Add taxes")
    commit(team.theirs, module("rebates", "n - 2"), "Add rebates, wrongly")
    monkeypatch.chdir(team.theirs)
    git(".", "branch", "-q", "--set-upstream-to", "origin/main")
    model.otherwise, printed = scripted, {}
    for line in "".join(examples("team.md", "sh")).splitlines():
        if "e-7f3a" in line:
            line = line.replace("e-7f3a", *Clone(Path.cwd()).states())
        program, name, *args = shlex.split(line)
        if name == "sync":
            team.squash(1)
        if name == "clone":
            team.clone("ben")
        elif program == "cd":
            monkeypatch.chdir(tmp_path / "ben")
        elif program == "git":
            git(".", name, *args)
        else:
            with_model = team.model if name in ("mine", "run", "refine", "propose") else ()
            printed[name] = call(name, *args, *with_model, stdin="y\n").stdout

    assert re.search(r"\b2 cases\b", team.request(1)["body"])
    assert f"rated bad:\n    {LESSON}" in team.request(1)["body"]
    assert "is merged: memory/orders-export" in printed["sync"]
    assert LESSON in model.requests[-1].text
    assert "Gate:     passed" in printed["why"]
    assert "rated: 1 good, 0 bad" in printed["why"]
    assert "orders-export" not in git(team.bare, "ls-tree", "-r", "--name-only", "main")
