import asyncio
import random

import pytest

from harness import HarnessError
from harness.proof.bisect import NeverPassed, Search
from tests.proof.evals.rig import case
from tests.support.shell import commit, git, harness, write

COMMITS = [f"{number:03}" for number in range(201)]


async def searched(passes):
    async def measure(commits):
        return [[] if passes(int(c)) is None else [passes(int(c)) for _ in range(3)] for c in commits]

    search = Search(measure)
    return tuple(map(int, await search.boundary(COMMITS))), search.steps


def test_one_bad_commit_among_200_is_found_in_at_most_10_steps():
    for bad in range(1, 201):
        boundary, steps = asyncio.run(searched(lambda number, bad=bad: number < bad))
        assert boundary == (bad - 1, bad)
        assert steps <= 10


def test_noise_seldom_blames_the_wrong_commit():
    chance, right = random.Random(0), 0
    for bad in range(1, 201):
        try:
            found, _ = asyncio.run(
                searched(lambda number, bad=bad: (number < bad) != (chance.random() < 0.15))
            )
            right += found[1] == bad
        except HarnessError:
            continue
    assert right >= 180


def test_commits_that_cannot_be_run_are_skipped_and_wrong_ends_are_named():
    assert asyncio.run(searched(lambda n: None if n in (49, 100) else n < 50))[0] == (48, 50)
    with pytest.raises(NeverPassed, match="--good"):
        asyncio.run(searched(lambda _: False))
    with pytest.raises(HarnessError, match="--bad"):
        asyncio.run(searched(lambda _: True))


def test_the_command_finds_the_commit_and_leaves_the_checkout_alone(bench, model):
    def note(name, text):
        return commit(
            bench.folder, {f"prompts/{name}.md": f"---\ndescription: d\n---\n{text}\n"}, f"Add {name}"
        )

    commit(bench.folder, case("c"))
    good = note("one", "Be brief.")
    commit(bench.folder, {"README.md": "No part of the harness."})
    bad = note("two", "Refuse all.")
    note("three", "Be kind.")
    write(bench.folder, {"prompts/two.md": "Unsaved work."})
    before = [git(bench.folder, *asked) for asked in (("diff", "HEAD"), ("reflog",), ("status", "-s"))]
    model.otherwise = lambda asked: "no" if "Refuse all." in asked.system else "yes"
    found = harness("bisect", "c", "-H", bench.folder, "--trust", "--repeats", 1, "--json").json
    assert (found["commit"], found["subject"], found["last_good"]["commit"]) == (bad, "Add two", good)
    assert before == [
        git(bench.folder, *asked) for asked in (("diff", "HEAD"), ("reflog",), ("status", "-s"))
    ]


@pytest.mark.parametrize("flags", [(), ("--model", "worker")])
def test_a_commit_from_before_the_model_was_named_runs_on_that_model(bench, model, flags):
    good = commit(bench.folder, {"harness.yaml": "format: 1\n", **case("c")})
    bad = commit(bench.folder, {"prompts/two.md": "---\ndescription: d\n---\nRefuse all.\n"})
    bench.configure()
    model.otherwise = lambda asked: "no" if "Refuse all." in asked.system else "yes"
    flags += ("-H", bench.folder, "--trust", "--repeats", 1, "--good", good, "--json")
    assert harness("bisect", "c", *flags, env={"HF_HUB_OFFLINE": "1"}).json["commit"] == bad
