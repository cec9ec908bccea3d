import errno
import json
import os

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.base.errors import UsageError
from harness.base.run_settings import ModelSettings
from harness.trajectory import events as ev
from harness.trajectory.log import Lock, Log, RunBusy, read
from harness.trajectory.store import Store
from tests.support.schemas import schema
from tests.support.scripted import code


def written(path, texts=("첫째", "line\u2028break", "third")):
    path.unlink(missing_ok=True)
    log = Log(path)
    fields = {"workspace": "/w", "tree": "t", "system_prompt": ("p",), "terms": ev.Terms(), "hash_seed": 1}
    log.append(
        ev.RunStarted(format=1, version="0", run="r-1", root="r-1", model=ModelSettings("m"), **fields)
    )
    for text in texts:
        log.append(ev.Message(source="user", text=text) if isinstance(text, str) else text)
    log.close()
    return path.read_bytes()


def texts(path):
    return [event.text for event in read(path) if event.type == "message"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.lists(st.text(max_size=20), min_size=1, max_size=4), st.data())
def test_a_log_cut_at_any_byte_keeps_every_whole_event_and_can_go_on(tmp_path, said, data):
    path, aside = tmp_path / "trajectory.jsonl", tmp_path / "trajectory.torn"
    whole = written(path, said)
    cut = data.draw(st.integers(whole.index(b"\n"), len(whole)))
    path.write_bytes(whole[:cut])
    aside.unlink(missing_ok=True)
    kept = said[: whole[: cut + 1].count(b"\n") - 1]
    for later in ("after one resume", "after a second"):
        log = Log(path)
        assert [event.text for event in log.load() if event.type == "message"] == kept
        log.append(ev.Message(source="user", text=later))
        log.close()
        kept = [*kept, later]
    assert texts(path) == kept
    torn = b"" if whole[cut : cut + 1] == b"\n" else whole[:cut].rpartition(b"\n")[2]
    assert (aside.read_bytes() if aside.exists() else b"").strip(b"\n") == torn


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"  \n\n"),
        lambda data: data.rstrip(),
    ],
)
def test_a_log_that_an_editor_saved_reads_the_same(tmp_path, resave):
    path = tmp_path / "trajectory.jsonl"
    path.write_bytes(resave(written(path)))
    assert texts(path) == ["첫째", "line\u2028break", "third"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data.replace(b'"text":"line', b'"text:"line'), "line 3 is damaged"),
        (lambda data: data.replace(b'"seq":3', b'"seq":9'), "event 9 where 3 should be"),
        (lambda data: data.replace(b'"source":"user"', b'"source":7', 1), "line 2 .*source"),
        (lambda data: data.replace(b'"format":1', b'"format":2'), "Upgrade"),
        (lambda data: data.decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_damage_is_named_and_the_file_is_left_alone(tmp_path, damage, words):
    path = tmp_path / "trajectory.jsonl"
    path.write_bytes(damaged := damage(written(path)))
    with pytest.raises(UsageError, match=words):
        list(Log(path).load())
    assert path.read_bytes() == damaged


def test_unknown_types_and_keys_are_kept(tmp_path):
    store = Store(tmp_path)
    later = b'{"type":"from_the_future","seq":5,"time":"2030-01-01T00:00:00Z","x":1}\n'
    data = written(store.path("r-1")).replace(b'"text":"third"', b'"text":"third","mood":"calm"')
    store.path("r-1").write_bytes(data + later)
    assert [event.type for event in store.events("r-1")][-2:] == ["message", "from_the_future"]
    assert (store.as_written("r-1")[3]["mood"], store.as_written("r-1")[4]["x"]) == ("calm", 1)


def test_a_lone_surrogate_is_logged_as_valid_json(tmp_path):
    assert json.loads(written(tmp_path / "t.jsonl", ["a\ud800"]).splitlines()[1])["text"] == "a\ufffd"


def test_only_one_process_can_hold_a_run(tmp_path):
    lock = Lock(tmp_path)
    with pytest.raises(RunBusy):
        Lock(tmp_path)
    assert Lock.held(tmp_path)
    lock.release()
    assert not Lock.held(tmp_path)


def test_a_full_disk_stops_the_run_with_the_cause_and_it_can_be_resumed(bench, model, monkeypatch):
    real_write, full = os.write, []

    def write(file, data):
        if bytes(data[:9]) == b'{"type":"' and (full or b'"cell_started"' in bytes(data)):
            full.append(real_write(file, data[:20]))
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(file, data)

    model.script(code("open('ran', 'w').close()"), lambda asked: asked.last)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        result = bench.run()
    assert result.status == "failed"
    assert "No space left on device" in result.reason
    assert not (bench.workspace / "ran").exists()
    assert "Not run" in bench.resume(result.run).answer


def test_the_published_schema_fits_a_real_run(bench, model):
    model.script(code("print(len(history))"), "Done.")
    validator = jsonschema.Draft202012Validator(schema("event"))
    for line in bench.store.as_written(bench.run(until=("true",)).run):
        validator.validate(line)
    assert not validator.is_valid({"type": "cell_started", "seq": 1, "time": "", "call": "c"})
