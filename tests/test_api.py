import asyncio

import pytest

import harness
from harness import Harness, HarnessError
from tests.support.scripted import code


def test_only_a_few_names_are_public():
    assert {name: bool(getattr(harness, name)) for name in harness.__all__} == dict.fromkeys(
        ["Harness", "HarnessError", "RunResult", "__version__"], True
    )


def test_run_works_with_and_without_a_running_loop(bench, model):
    model.otherwise = lambda asked: code("finish(context.upper())")
    opened = Harness.open(bench.folder, trust=True)

    async def inside():
        return opened.run("Shout.", context="b").answer, (await opened.arun("Shout.", context="c")).answer

    assert opened.run("Shout.", context=bench.workspace / "README.md").answer == "A PROJECT.\n"
    assert asyncio.run(inside()) == ("B", "C")


def test_bad_use_raises(bench, tmp_path):
    with pytest.raises(HarnessError, match="harness trust"):
        Harness.open(bench.folder).run("Go.")
    with pytest.raises(TypeError, match="max_turn"):
        Harness.open(bench.folder, trust=True).run("Go.", max_turn=1)
