import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.scripted import code
from tests.support.shell import HARNESS, call, harness, wait_for, write


@pytest.fixture
def served(model):
    return ("--model", "openai/scripted", "--base-url", model.url)


def test_with_no_set_up_a_piped_task_prints_only_its_answer_and_can_be_looked_at(model, served):
    model.script(code("print('\\x1b]0;title\\x07seen'); finish(context.count('b'))"))
    done = harness("run", "Count b.", "--name", "bees", *served, stdin="abba\n")
    assert done.stdout == "2\n"
    assert ">>> print" in done.stderr
    assert "\x1b" not in done.stderr
    (listed,) = harness("runs", "--json").json
    assert (listed["name"], listed["status"], listed["parent"]) == ("bees", "done", None)
    for reference in ("bees", "last", listed["run"][:8]):
        assert "done: 2" in harness("show", reference).stdout
    (row,) = harness("usage", "--by", "model", "--json").json["rows"]
    assert (row["calls"], row["input_tokens"]) == (1, listed["usage"]["input_tokens"])


def test_a_limit_exits_3_and_resume_goes_on_with_the_same_model(model, served):
    model.script(code("x = 4"), code("finish(x)"))
    limited = harness("run", "Go.", "--max-turns", "1", "--json", *served, expect=3).json
    assert {"run", "status", "answer", "trajectory", "usage", "edits"} <= limited.keys()
    assert (limited["status"], limited["usage"]["cost_usd"]) == ("limit", None)
    events = [json.loads(line) for line in harness("resume", "last", "--events").stdout.splitlines()]
    assert events[0]["type"] == "run_resumed"
    assert {event["run"] for event in events} == {limited["run"]}
    assert [event["answer"] for event in events if event.get("status") == "done"] == [4]


@pytest.mark.parametrize("mode", [(), ("--json",), ("--events",)])
def test_a_refused_key_exits_1_in_every_output_mode_without_a_retry(model, served, mode):
    model.otherwise = 401
    assert "api_key_env" in harness("run", "Go.", *served, *mode, expect=1).stderr
    assert len(model.requests) == 1


def test_a_run_that_cannot_begin_still_prints_json():
    failed = harness("run", "Go.", "--json", "--model", "anthropic/claude-opus-5", expect=1).json
    assert (failed["run"], failed["status"], failed["edits"]) == (None, "failed", [])
    assert "ANTHROPIC_API_KEY" in failed["reason"]
    assert failed["usage"]["input_tokens"] == 0


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("run", "Go.", "--context", "absent.txt"), "absent.txt"),
        (("run", "Go.", "--max-time", "soon"), "15m"),
        (("show", "r-nothing"), "harness runs"),
        (("revew",), "harness review"),
    ],
)
def test_bad_usage_exits_2_and_says_what_to_do(args, words):
    assert words in harness(*args, expect=2).stderr


@pytest.mark.parametrize("how", ["ctrl-c", "stop"])
def test_ctrl_c_and_stop_exit_130(model, served, tmp_path, how):
    model.script(code("open('begun', 'w').close()\nimport time; time.sleep(600)"))
    command = [HARNESS, "run", "Go.", "--json", "-C", tmp_path, *served]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        wait_for((tmp_path / "begun").exists)
        process.send_signal(signal.SIGINT) if how == "ctrl-c" else harness("stop", "last")
        status = json.loads(process.communicate()[0])["status"]
    assert process.returncode == 130
    assert status == ("interrupted" if how == "ctrl-c" else "stopped")


@pytest.mark.parametrize(
    ("time", "tokens", "cost", "limits"),
    [
        ("90", "50,000", "$2.50", (90, 50_000, 2.5)),
        ("1h30m", "50k", ".5", (5400, 50_000, 0.5)),
        ("2 hours", "1.5m", "0", (7200, 1_500_000, 0)),
        ("1.5m", "7", "7", (90, 7, 7)),
        ("7D", "7", "7", (604_800, 7, 7)),
    ],
)
def test_amounts_are_read_as_people_type_them(bench, model, time, tokens, cost, limits):
    model.script("Done.")
    words = ("--max-time", time, "--max-tokens", tokens, "--max-cost", cost)
    read = bench.store.start(bench.json("run", "Go.", *words, "--trust", expect=None).run).terms.limits
    assert (read.seconds, read.tokens, read.cost) == limits


@pytest.mark.parametrize(
    ("flag", "typed"),
    [
        *(("--max-time", typed) for typed in ("", "0", "-1", "5ms", "1,5h")),
        *(("--max-tokens", typed) for typed in ("0", "1.5", "1,5", "many")),
        *(("--max-cost", typed) for typed in ("-1", "nan", "2,50")),
    ],
)
def test_any_other_amount_is_refused(flag, typed):
    assert f"Invalid value for '{flag}'" in call("run", "Go.", flag, typed, expect=2).stderr


def test_a_task_may_be_one_of_the_harness_s_commands(bench, model):
    command = "---\ndescription: Fix an issue.\ncommand: true\n---\nMend ticket $ARGUMENTS now.\n"
    bench.configure(files={"prompts/fix.md": command})
    model.script("Done.", "Done.")
    for task in ("/fix 12", "/etc is full"):
        harness("run", task, "-H", bench.folder, "--trust", cwd=bench.workspace)
    assert "Mend ticket 12 now." in model.requests[0].text
    assert "/etc is full" in model.requests[1].text


def test_a_fork_waits_to_be_resumed_or_goes_on_with_a_message_and_the_tables_list_each(bench, model):
    model.script("One.", "Two.")
    run = bench.run("Count.").run
    idle = bench.call("fork", run, "--name", "idle").stdout.strip()
    assert bench.call("fork", run, "Again.", "--trust").stdout == "Two.\n"
    assert "One." in model.requests[1].text
    assert re.search(rf"{idle} .* idle: Count\.", bench.call("runs").stdout)
    assert re.search(rf"{run} +1 ", bench.call("usage").stdout)


def test_a_fault_of_ours_is_one_line_and_its_traceback_is_saved(tmp_path):
    write(tmp_path, {"site/msgspec.py": "raise ZeroDivisionError('Broken.')"})
    said = harness("runs", env={"PYTHONPATH": str(tmp_path / "site"), "HARNESS_DEBUG": ""}, expect=1).stderr
    assert said.startswith("harness: unexpected ZeroDivisionError: Broken.\n")
    assert "Traceback" in Path(re.search(r"is in (.*)\.", said)[1]).read_text()
