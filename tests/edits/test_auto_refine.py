import pytest

from tests.support.scripted import code

FAILS_TWICE = ("Done.", code("open('a', 'w').close()\nfinish()"), code("open('ok', 'w').close()\nfinish()"))


def play(model, *replies):
    left = list(replies)
    model.otherwise = lambda asked: (
        "No lesson." if asked.task.startswith("Refine the harness") else left.pop(0)
    )


@pytest.mark.parametrize(
    ("settings", "replies", "trigger"),
    [
        ("{auto: failed-check}", FAILS_TWICE, "failed-check"),
        ("{every_turns: 2}", FAILS_TWICE, "turns"),
        ("{auto: compaction}", (code("await compact.run()"), "A summary.", FAILS_TWICE[2]), "compaction"),
    ],
)
def test_a_trigger_starts_one_announced_refinement_that_the_run_pays_for(
    bench, model, settings, replies, trigger
):
    bench.configure(f"refine: {settings}")
    play(model, *replies)
    result = bench.run(until=("test -e ok",))
    assert result.status == "done"
    assert [event.trigger for event in bench.events(result.run, "auto_refine")] == [trigger]
    assert any(remark.text.startswith("Refining after") for remark in bench.events(result.run, "remark"))
    assert any(call.role == "refine" and call.usage.tokens for call in bench.events(result.run, "model_call"))


@pytest.mark.parametrize(("settings", "purpose"), [("", "task"), ("refine: {every_turns: 1}", "eval")])
def test_it_is_off_by_default_and_for_attempts(bench, model, settings, purpose):
    bench.configure(settings)
    play(model, *FAILS_TWICE)
    assert bench.run(until=("test -e ok",), purpose=purpose).status == "done"
    assert len(model.requests) == 3
