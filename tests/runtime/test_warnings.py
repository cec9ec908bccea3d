from harness.trajectory.events import Remarked


def test_a_misspelt_setting_is_named_when_a_run_starts(bench, model):
    bench.configure("limits: {costs: 1}")
    model.script("Done.")
    events = bench.events(bench.run().run)
    assert any("costs" in event.text for event in events if isinstance(event, Remarked) and event.warning)
