import datetime
import json
import os
import shutil
import threading
import time

import pytest

from harness.base import home
from harness.features.schedules import book, delivery
from tests.support.schemas import validate
from tests.support.shell import call, harness, holding, wait_for, write

DAY = 86400
NIGHTLY = "schedules: {nightly: {cron: '0 3 * * *', prompt: %s, timezone: UTC}}"


def moment(text):
    return datetime.datetime.fromisoformat(text).timestamp()


def trusted(bench):
    bench.call("trust")


def add(bench, *words, prompt="Report.", expect=0):
    trusted(bench)
    return bench.call("schedule", "add", *words, prompt, expect=expect)


def sweep(bench, later, settle=True, duty=None):
    """As a new daemon would, whose clock is `later` seconds on."""
    duty = duty or delivery.Schedules(bench.client.service)
    bench.client.run(duty.sweep(time.time() + later))
    if settle:
        wait_for(lambda: not bench.client.host.families)


def only_row(bench):
    (row,) = call("schedule", "-H", bench.folder, "--json").json
    return row


@pytest.fixture(autouse=True)
def agreeable(model):
    model.otherwise = "Done."


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("2031-03-30T00:00+01:00", "2031-03-30T03:00+02:00"),  # 02:30 is skipped
        ("2031-10-26T00:00+02:00", "2031-10-26T02:30+02:00"),
        ("2031-10-26T02:30+02:00", "2031-10-27T02:30+01:00"),  # 02:30 comes twice
        ("2031-10-26T02:10+01:00", "2031-10-27T02:30+01:00"),
    ],
)
def test_daylight_saving_neither_skips_nor_doubles_a_tick(after, expected):
    assert book.next_tick("30 2 * * *", "Europe/Paris", moment(after)) == moment(expected)


@pytest.mark.parametrize("typed", ["9:00", " 09:00 ", "2031-05-01 9:00", "2031-05-01t07:00z"])
def test_a_time_is_read_in_its_zone(typed):
    found = book.moment_of(typed, book.zone_name("europe/paris "), moment("2031-04-30T12:00Z"))
    assert found == moment("2031-05-01T09:00+02:00")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--cron", "* * * *"), "five fields"),
        (("--cron", "0 0 31 2 *"), "not valid"),
        (("--cron", "@daily", "--timezone", "Mars/Base"), "no time zone"),
        (("--at", "01/02/2031"), "not a time"),
        (("--at", "2001-01-01 09:00"), "has passed"),
        (("--at", "9031-01-01 09:00"), "Check the year"),
        (("--every", "5s"), "from 1m"),
        (("--in", "5s", "--agent", "nobody"), "no agent"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(bench, words, cause):
    assert cause in add(bench, *words, expect=2).stderr
    assert bench.json("schedule") == []


def test_missed_ticks_give_one_run_and_a_clock_set_back_gives_none(bench, model):
    add(bench, "--cron", "*/5 * * * *")
    for later in (0.5 * DAY, 0.5 * DAY, 0, 0.4 * DAY):
        sweep(bench, later)
    assert len(model.requests) == 1
    assert only_row(bench).last_run == bench.store.ids()[0]


def test_a_clock_that_was_years_ahead_does_not_stall_a_schedule(bench, model):
    add(bench, "--every", 3600)
    for later in (1000 * DAY, 0, 3700):
        sweep(bench, later)
    assert len(model.requests) == 2


def test_a_tick_is_claimed_before_it_is_sent(bench, model, monkeypatch):
    add(bench, "--in", 60)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(delivery, "deliver", lambda *_: 1 / 0)
        sweep(bench, 100)
    sweep(bench, 200)
    assert not model.requests
    assert "was being sent" in only_row(bench).problem


def test_a_schedule_never_overlaps_itself(bench, model):
    go = threading.Event()
    model.otherwise = lambda asked: go.wait(60) and "Done."
    add(bench, "--every", 60)
    sweep(bench, 100, settle=False)
    sweep(bench, 200, settle=False)
    go.set()
    assert len(bench.store.ids()) == 1
    assert "still working" in only_row(bench).problem


def test_a_schedule_messages_a_run_and_ends_when_that_is_deleted(bench, model):
    run = bench.run().run
    add(bench, "--cron", "@hourly", "--run", run, prompt="Any news?")
    sweep(bench, 3700)
    assert model.requests[1].last == "Any news?"
    assert bench.store.ids() == [run]
    shutil.rmtree(bench.store.path(run).parent)
    sweep(bench, 7400)
    assert len(model.requests) == 2
    assert not bench.json("schedule")


def test_declared_schedules_need_enabling_a_commit_and_trust(bench, model):
    bench.configure(NIGHTLY % "First")
    sweep(bench, DAY)
    assert "schedule enable" in only_row(bench).problem
    assert "not trusted" in bench.refusal("schedule", "enable")
    trusted(bench)
    bench.call("schedule", "enable")
    sweep(bench, DAY)
    bench.configure(NIGHTLY % "Second")
    sweep(bench, 2 * DAY)
    assert "not trusted" in only_row(bench).problem
    trusted(bench)
    text = (bench.folder / "harness.yaml").read_text()
    write(bench.folder, {"harness.yaml": text.partition("schedules")[0]})
    sweep(bench, 3 * DAY)
    bench.call("schedule", "disable")
    sweep(bench, 4 * DAY)
    assert [asked.task for asked in model.requests] == ["First", "Second"]


def test_a_key_stays_off_the_disk_and_a_tick_waits_for_it(bench, model, monkeypatch):
    bench.configure(api_key_env="TEAM_PASS")
    monkeypatch.setenv("TEAM_PASS", "open-sesame-123")
    add(bench, "--in", 60)
    duty = delivery.Schedules(bench.client.service)
    for environ in ({}, {"TEAM_PASS": "another-account"}):
        duty.take_keys(str(bench.folder), environ)
        sweep(bench, 100, duty=duty)
        assert "TEAM_PASS" in only_row(bench).problem
        assert not model.requests
    duty.take_keys(str(bench.folder), os.environ)
    assert not holding("open-sesame", home.home())
    sweep(bench, 100, duty=duty)
    assert model.requests[0].headers["Authorization"] == "Bearer open-sesame-123"


def test_the_file_fits_its_schema_keeps_unknown_keys_and_is_not_overwritten_when_damaged(bench):
    name, path = add(bench, "--in", 60).stdout.strip(), book.path_of(bench.folder)
    stored = json.loads(path.read_text())
    validate(stored, "schedules")
    stored["later"] = stored["schedules"][name]["later"] = 1
    path.write_text(json.dumps(stored), encoding="utf-16")
    add(bench, "--in", 90)
    stored = json.loads(path.read_text())
    assert stored["later"] == stored["schedules"][name]["later"] == 1
    stored["schedules"][name]["after"] = float("nan")
    for damaged in ("{", json.dumps(stored)):
        path.write_text(damaged)
        assert "cannot be read" in add(bench, "--in", 60, expect=2).stderr
        assert path.read_text() == damaged


def test_the_daemon_fires_a_schedule_and_a_heartbeat_from_the_command(bench, model, daemon):
    trusted(bench)

    def schedule(*args):
        return harness("schedule", "-H", bench.folder, *args, "--json", cwd=bench.workspace).json

    once = schedule("add", "--in", "1s", "Report.")["id"]
    wait_for(lambda: model.requests)
    beat = schedule("add", "--run", once, "--every", "1s", "Still there?")["id"]
    wait_for(lambda: "Still there?" in model.requests[-1].last)
    assert [row["id"] for row in schedule()] == [beat]
    schedule("remove", beat[:6])
    wait_for(lambda: not daemon.greet()["runs"])


def test_a_tick_that_cannot_start_a_run_is_announced_once_and_only_by_a_trusted_harness(bench):
    bench.configure("notify: [{command: cat >> heard}]")
    add(bench, "--every", 60)
    shutil.rmtree(bench.workspace)
    for later in (100, 200):
        sweep(bench, later)
    notice = json.loads((bench.folder / "heard").read_text())
    assert (notice["event"], notice["name"]) == ("failed", only_row(bench).id)
    assert "is gone" in notice["text"]
    bench.workspace.mkdir()
    bench.configure("notify: [{command: touch untrusted}]")
    sweep(bench, 300)
    assert "not trusted" in only_row(bench).problem
    assert not (bench.folder / "untrusted").exists()


def test_a_removed_schedule_does_not_fire(bench, model):
    bench.call("schedule", "remove", add(bench, "--in", 60).stdout.strip())
    sweep(bench, 100)
    assert not model.requests
