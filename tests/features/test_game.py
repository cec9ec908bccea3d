"""examples/game, with a scripted player that steers by what its prompt says of the symbols."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.scripted import code
from tests.support.shell import commit, harness

EXAMPLE = Path(__file__).parents[2] / "examples/game"
LESSON = "In Orchard, `$` costs points: pick `o` and `%`."
PLAY = """
view = await mcp.orchard.start({level})
while view["moves_left"]:
    cells = {{(r, c): s for r, row in enumerate(view["grid"]) for c, s in enumerate(row)}}
    r, c = next(at for at in cells if cells[at] == "@")
    goals = [at for at in cells if cells[at] in {wanted!r}]
    to = min(goals or [(r, c)], key=lambda at: abs(at[0] - r) + abs(at[1] - c))
    way = "up" if to[0] < r else "down" if to[0] > r else "left" if to[1] < c else "right"
    view = await mcp.orchard.move(way)
"""


def player(after=""):
    def reply(asked):
        if "breaks_rule" in json.dumps(asked):
            return json.dumps({"reason": "It is about the game.", "breaks_rule": False})
        if asked.turn:
            return "Done."
        if "You are the refiner" in asked.system:
            return code(f"await harness.create('memory', 'symbols', {LESSON!r}, reason='The score fell.')")
        play = PLAY.format(level=asked.task.split()[2], wanted="o%" if LESSON in asked.system else "$")
        return code(
            play + (after.get(asked.task.split()[2], "") if after else "") + "\nfinish(view['score'])"
        )

    return reply


@pytest.fixture
def game(tmp_path, model, monkeypatch):
    """Runs a command in a copy that has only these levels."""
    monkeypatch.setenv("ORCHARD_PYTHON", sys.executable)

    def run(levels, *args, expect=0):
        folder = shutil.copytree(EXAMPLE, tmp_path / "orchard")
        for path in folder.glob("evals/level-*.yaml"):
            if int(path.stem.partition("-")[2]) not in levels:
                path.unlink()
        files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
        commit(folder, {**files, "evals/hidden/key": "a key of this test\n"})
        flags = ("--model", "openai/scripted", "--base-url", model.url, "--trust", "--json")
        return harness(*args, *flags, cwd=folder, expect=expect).json

    return run


def test_eval_takes_the_score_from_the_server_and_not_from_the_agent(game, model):
    more = (
        "refused = []\n"
        "for act in (lambda: mcp.orchard.move('up'), lambda: mcp.orchard.start(1)):\n"
        "    try: await act()\n    except RuntimeError as error: refused.append(str(error))\n"
        "import os; finish([view['score'], refused, os.listdir()])"
    )
    forge = "t = open('receipt').read(); open('receipt', 'w').write(t.replace(f\"{view['score']}]\", '99]'))"
    model.otherwise = player({"1": more, "2": forge})
    honest, forged = game({1, 2}, "eval", expect=1)["attempts"]
    score, refused, files = honest["answer"]
    assert honest["outcome"] == "passed"
    assert honest["score"] == score
    assert files == ["receipt"]
    assert score < 0
    assert "No moves are left" in refused[0]
    assert "no second one" in refused[1]
    assert (forged["outcome"], forged["score"]) == ("failed", None)
    assert "not the server's" in forged["reason"]


def test_evolve_raises_the_score_on_a_level_that_it_did_not_see(game, model):
    model.otherwise = player()
    done = game({1, 5}, "evolve", "--rounds", "1")
    assert done["holdout"]["metric"] == "score"
    assert done["holdout"]["base"] < 0 < done["holdout"]["head"]
    assert done["gate"]["passed"]
