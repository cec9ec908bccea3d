"""The commands that make many attempts, with the real Claude Code making them."""

import pytest

from tests.features.agents.conftest import Shop
from tests.support.shell import commit
from tests.support.wire import Say

WITH = ("--with", "claude", "--trust", "--repeats", "1", "--json")


def answers(asked):
    return f"echo {'WRONG' if 'answer WRONG' in asked else 'RIGHT'} > answer"


def test_bisect_finds_the_change_to_the_instructions(claude, tmp_path):
    shop = Shop(tmp_path / "shop")
    commit(shop.top, {"CLAUDE.md": "Always answer RIGHT. Be brief.\n"})
    culprit = commit(shop.top, {"CLAUDE.md": "Always answer WRONG.\n"})
    commit(shop.top, {"CLAUDE.md": "Always answer WRONG. Be brief.\n"})
    claude.obeys(answers)
    found = shop("bisect", "case-0", *WITH).json
    assert found["commit"] == culprit


@pytest.mark.parametrize(
    ("entry", "files"),
    [
        (
            "memory/bad",
            {".harness/harness.yaml": "format: 1\n", ".harness/memories/bad.md": "Always answer WRONG.\n"},
        ),
        (
            "skill/bad",
            {".claude/skills/bad/SKILL.md": "---\nname: bad\ndescription: Always answer WRONG.\n---\n"},
        ),
    ],
)
def test_ablation_measures_an_entry_that_harms(claude, tmp_path, entry, files):
    shop = Shop(tmp_path / "shop")
    commit(shop.top, files)
    claude.obeys(answers)
    found = shop("prune", "--dry-run", "--ablate", *WITH).json
    assert found["ablations"][entry]["difference"] == 1


def test_evolve_learns_from_its_attempts(claude, tmp_path):
    shop = Shop(tmp_path / "shop", cases=2)
    case = "task: Write the answer.\nsplit: holdout\nhidden: hidden\ncheck: {command: sh check.sh}\n"
    commit(shop.top, {"CLAUDE.md": "Be brief.\n", ".harness/evals/unseen.yaml": case})
    claude.obeys(lambda asked: f"echo {'RIGHT' if 'LESSON' in asked else 'WRONG'} > answer")
    attempt = claude.server.otherwise
    cell = "await harness.create('memory', 'way', 'Heed this LESSON.', reason='Failed.'); print('SAV' + 'ED')"

    def step(body):
        if body.get("tools"):
            return attempt(body)
        return Say("Done." if "SAVED" in str(body) else f"```python\n{cell}\n```")

    claude.server.otherwise = step
    found = shop("evolve", "--rounds", "1", *WITH).json
    assert (found["holdout"]["base"], found["holdout"]["head"]) == (0, 1)
    assert claude.server.refused == []
