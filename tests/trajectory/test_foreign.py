import contextlib
import copy
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.base.errors import UsageError
from harness.features.other_agents import read_foreign
from harness.trajectory.log import decode, encode
from tests.support.foreign import ANSWER, CORRECTION, FAILURE, LOGS, TASK, log_text

each_agent = pytest.mark.parametrize("agent", LOGS)


def read(folder, content):
    (folder / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_foreign(folder / "log")


@each_agent
def test_a_log_becomes_our_events_and_only_the_users_words_are_theirs(agent, tmp_path):
    log = read(tmp_path, text := log_text(LOGS[agent]))
    assert (log.agent, log.sha256) == (agent, hashlib.sha256(text.encode()).hexdigest())
    assert [event.seq for event in log.events] == list(range(1, len(log.events) + 1))
    assert [e.text for e in log.events if e.type == "message" and e.source == "user"] == [TASK, CORRECTION]
    assert [e.code for e in log.events if e.type == "cell_started"] == ["shell(command='sum')"]
    (cell,) = (event for event in log.events if event.type == "cell_finished")
    assert (cell.call, cell.status, cell.output) == ("c1", "error", FAILURE)
    assert [e.text for e in log.events if e.type == "reply"][-1] == ANSWER
    assert log.skipped == {"step/novelty" if agent == "atif" else "novelty": 1}


def test_a_reply_over_several_lines_is_counted_once(tmp_path):
    used = [
        event.usage for event in read(tmp_path, log_text(LOGS["claude-code"])).events if event.type == "reply"
    ]
    assert len(used) == 2
    assert sum(each.input_tokens for each in used) == 15
    assert sum(each.cached_tokens for each in used) == 5


@each_agent
def test_how_a_log_was_saved_changes_nothing(agent, tmp_path):
    clean = read(tmp_path, text := log_text(LOGS[agent]))
    ends = [text.replace("\n", end) for end in ("\r\n", "\r", " \n\n")]
    for saved in (*ends, text.encode("utf-8-sig"), text.encode("utf-16"), json.dumps(LOGS[agent], indent=2)):
        log = read(tmp_path, saved)
        assert (log.id, log.events, log.skipped) == (clean.id, clean.events, clean.skipped)
    torn = read(tmp_path, text.encode() + '{"type": "é'.encode()[:-1])
    assert (torn.id, torn.events, torn.skipped["damaged"]) == (clean.id, clean.events, 1)


def test_the_id_outlasts_growth_and_tells_logs_apart(tmp_path):
    text = log_text(LOGS["codex"])
    assert read(tmp_path, log_text(LOGS["codex"][:-2])).id == read(tmp_path, text).id
    assert read(tmp_path, text.replace("2026", "2027")).id != read(tmp_path, text).id


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("name,amount\n", "is not a log"),
        ("[" * 100_000, "is not a log"),
        (log_text(LOGS["codex"][:2]), "no conversation"),
        (json.dumps(LOGS["atif"][0], indent=1)[:-40], "is not valid JSON"),
        (log_text(LOGS["codex"]).replace("\u2028", "").encode("latin-1"), "line 6, is not UTF-8"),
        ('{"type": "run_started", "format": 99}', "Upgrade"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_log_is_refused_with_its_cause(content, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@each_agent
@given(st.data(), st.sampled_from([None, 7, True, "", "\ud800", [], [[1]], {}, {"text": {}}]))
def test_a_value_of_the_wrong_shape_never_crashes_it(agent, tmp_path_factory, data, wrong):
    damaged = copy.deepcopy(LOGS[agent])
    found = list(places(damaged))
    holder, key = found[data.draw(st.integers(0, len(found) - 1))]
    holder[key] = wrong
    with contextlib.suppress(UsageError):
        events = read(tmp_path_factory.getbasetemp(), "\n".join(map(json.dumps, damaged))).events
        assert [decode(encode(event)).seq for event in events] == list(range(1, len(events) + 1))


def test_a_log_that_is_too_large_is_refused(checkout, tmp_path):
    with (tmp_path / "log").open("wb") as file:
        file.truncate(2**30)
    assert "larger than" in checkout.refusal("refine", "--from", tmp_path / "log")
