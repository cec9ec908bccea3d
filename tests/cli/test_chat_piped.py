"""The chat with lines on stdin, against the scripted model."""

import base64
import contextlib
import json
import re
import threading

import pytest

from harness import HarnessError
from harness.cli.chat.link import Link
from harness.cli.chat.screen import PipedScreen
from harness.entries.repository import Repository
from tests.support.checkout import Checkout
from tests.support.scripted import code
from tests.support.shell import call, harness, wait_for, write

LEARN = code(
    'await harness.create("memory", "exports", "Exports use semicolons.", description="CSV", reason="Told.")'
)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


@pytest.fixture
def chat(bench):
    def converse(*lines, flags=(), expect=0):
        return call(*flags, "--trust", *bench.place, stdin="\n".join(lines) + "\n", expect=expect)

    return converse


def states(bench):
    return [edit.state for edit in bench.edits()]


def test_lines_are_answered_in_turn_by_one_kernel_and_c_continues(chat, model, bench):
    model.script(code("x = 20"), "Set.", code("finish(x + 1)"), lambda asked: f"{asked.turn} replies so far")
    done = chat("Set x.", "", "Add one.")
    assert done.stdout == "Set.\n21\n"
    assert "x = 20" in done.stderr
    assert chat("And now?", flags=["-c"]).stdout == "3 replies so far\n"
    assert len(bench.store.ids()) == 1


def test_c_never_continues_a_run_of_another_folder(bench, model, tmp_path):
    model.script("Done.")
    bench.run()
    assert "no run in" in harness("-c", "-H", bench.folder, "-C", tmp_path, expect=2).stderr


def test_refine_shows_the_diff_and_rollback_reverts_an_adopted_edit(chat, model, bench):
    model.script("Noted.", LEARN, "One lesson.")
    done = chat("Exports use semicolons.", "/refine keep that", "a", expect=1)
    (edit,) = bench.edits()
    assert edit.id in done.stdout
    assert "+Exports use semicolons." in done.stdout
    assert "keep that" in model.requests[1].text
    assert edit.state == "pending"
    assert model.requests[-1].last.startswith("a\n")  # a line is never an answer
    assert "1 edit pending" in chat(f"/accept {edit.id}").stderr
    assert (bench.folder / "memories/exports.md").exists()
    assert f"{edit.id} is reverted" in chat(f"/refine rollback {edit.id[:8]}").stdout
    assert states(bench) == ["reverted"]
    assert not (bench.folder / "memories/exports.md").exists()


def test_rollback_rejects_a_pending_edit(chat, model, bench):
    model.script("Noted.", LEARN, "One lesson.")
    lines = chat("Exports use semicolons.", "/refine", flags=["--json"]).stdout.splitlines()
    answer, refined = map(json.loads, lines)
    assert answer["answer"] == "Noted."
    chat(f"/refine rollback {refined['edits'][0]['id']}")
    assert states(bench) == ["rejected"]


def test_a_mistake_is_explained_and_the_next_line_is_still_answered(chat, model):
    model.script("Here.")
    mistakes = {
        "/refin": "Did you mean /refine?",
        "/refine": "nothing to learn from",
        "/refine rollback": "Name the edit",
        "/refine rollback e-404": "e-404",
        "/effort extreme": "off, low, medium, high",
        "/heartbeat soon Look": "not a length of time",
        "/autonomous --max-cost lots": "not an amount",
        "/compact": "has not begun",
        "!": "Put a shell command",
    }
    done = chat(*mistakes, "/usr/bin/env is missing", expect=2)
    assert [said for said in mistakes.values() if said not in done.stderr] == []
    assert done.stdout == "Here.\n"


def test_files_images_and_shell_output_reach_the_model_but_not_as_the_users_words(chat, model, bench):
    bench.configure(vision=True)
    write(bench.workspace, {"메모 1.txt": "세미콜론\r\n".encode("utf-16"), "plot.png": PNG})
    model.script("Seen.")
    message = r"@메모\ 1.txt를 보고 @plot.png, not @property"
    done = chat("!echo from-$((40+2)); exit 3", message)
    assert "from-42" in done.stdout
    assert "[exit 3]" in done.stdout
    (asked,) = model.requests
    assert "세미콜론\n" in asked.text + "\n"
    assert "from-42" in asked.text
    assert base64.b64encode(PNG).decode() in json.dumps(asked)
    said = bench.events(bench.store.ids()[0], "message")
    assert [event.text for event in said if event.source == "user"] == [message]


def test_the_harnesss_commands_and_skills_are_slash_commands(chat, model, bench):
    files = {
        "prompts/fix.md": "---\nname: fix\ndescription: Fix a bug.\ncommand: true\n---\nFix bug $1 now.\n",
        "skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\nSort the imports.\n",
    }
    bench.configure(files=files)
    model.script("Fixed.", "Tidied.")
    assert "/tidy, /fix" in chat("/help", "/fix 12", "/tidy src").stdout
    assert "Fix bug 12 now." in model.requests[0].last
    assert "Sort the imports." in model.requests[1].last
    assert model.requests[1].last.endswith("\n\nsrc")


def test_the_cost_limit_covers_the_whole_conversation(chat, model, bench):
    bench.configure("limits: {cost: 1}", price={"input": 0, "output": 10_000})
    model.otherwise = "word " * 20  # about 35 tokens, or $0.35
    done = chat(*["Again."] * 6, expect=3)
    assert len(model.requests) == 2
    assert "$1" in done.stderr


def test_autonomous_holds_the_agent_to_a_check_until_it_is_turned_off(chat, model, bench):
    model.script("Done.", code("open('made', 'w').close()"), "Really done.", "Free.")
    done = chat('/autonomous --until "test -e made" Don\'t stop', "!rm made", "/autonomous off", "Hello")
    assert "Don't stop" in model.requests[0].task
    assert done.stdout.endswith("Free.\n")
    assert [event.passed for event in bench.events(bench.store.ids()[0], "check")] == [False, True]
    assert "worth learning: /refine" in done.stderr


def test_settings_goals_heartbeats_forks_and_new_conversations(chat, model, bench):
    model.script("One.", code("await goal.complete()"), "Summary.", "Forked.", "Fresh.")
    done = chat(
        *("First", "/goal It is tidy", "/goal", "/heartbeat 1h Look again", "/heartbeat", "/heartbeat clear"),
        *("/usage", "/compact", "/effort high", f"/model other {model.url}", "/fork", "Second"),
        *("/new", "Third", "/resume", "/agents", "/exit", "Never sent"),
    )
    for said in ("Goal (complete): It is tidy", "every 1h  ", "has ended", "2 calls", "The context went"):
        assert said in done.stdout
    forked, fresh = model.requests[-2:]
    assert "Summary." in forked.text
    assert forked["model"] == "other"
    assert "First" not in fresh.text
    assert len(bench.store.ids()) == 3


def test_a_refused_key_exits_1(chat, model):
    model.script(401)
    assert chat("Hello", expect=1).stdout == ""


def test_with_no_model_the_choices_are_explained(bench):
    write(bench.folder, {"harness.yaml": "format: 1\n"})
    said = harness("-H", bench.folder).stderr
    assert "No model is chosen yet" in said
    assert "ANTHROPIC_API_KEY" in said
    assert len(said.splitlines()) < 6


def test_model_refuses_a_url_that_is_misplaced_or_malformed(chat, model):
    model.script("Unchanged.")
    done = chat(f"/model {model.url}", "/model qwen localhost:8080", "Hello.", expect=2)
    assert f"/model NAME {model.url}" in done.stderr
    assert "is not a base URL" in done.stderr
    assert done.stdout == "Unchanged.\n"


def test_a_start_that_was_given_up_on_does_no_work_when_it_comes(bench, model, monkeypatch):
    ready, given_up, flags = threading.Event(), threading.Event(), {"trust": True}
    model.script(code("import time; time.sleep(60)"))
    with contextlib.closing(
        Link(Repository.open(bench.folder), bench.workspace, PipedScreen(), flags, False)
    ) as link:
        call = link.call
        monkeypatch.setattr(link, "call", lambda *args, **named: ready.wait() and call(*args, **named))
        given_up.set()
        with pytest.raises(HarnessError, match="before the model was ready"):
            link.start("Go.", given_up=given_up)
        ready.set()
        wait_for(lambda: [bench.store.summary(start).status for start in bench.store.starts()] == ["stopped"])
        assert link.run is None


def test_each_files_diff_follows_its_cell_and_every_fold_can_be_opened(chat, model, bench):
    write(bench.workspace, {".gitignore": "built\n"})
    cell = "edit('README.md', 'A project', 'A shop')\n!seq 101 200 > new.txt; echo x > built; seq 301 400"
    model.script(code(cell), "Done.")
    done = chat("Go.", "/more", "/more")
    assert "± Changed README.md  +1 -1" in done.stderr
    assert done.stderr.count("+A shop.") == 1
    assert "± Added new.txt  +100 -0" in done.stderr
    assert "Added built" not in done.stderr
    assert done.stdout.index("+150") < done.stdout.index("350")


def test_a_command_takes_its_arguments(chat, model, bench):
    commands = {
        "whole": ("Fix $ARGUMENTS.", r"it's $1 \1", r"Fix it's $1 \1."),
        "numbered": ("$2, $1, $3 for $5.00", 'a "b c"', "b c, a,  for $5.00"),
        "indexed": ("$ARGUMENTS[1]", "a b", "b"),
        "none": ("Review.", "main", "Review.\n\nmain"),
    }
    bench.configure(
        files={f"prompts/{name}.md": f"---\ncommand: true\n---\n{each[0]}" for name, each in commands.items()}
    )
    model.otherwise = "Done."
    chat(*(f"/{name} {typed}" for name, (_, typed, _) in commands.items()))
    assert [asked.last for asked in model.requests] == [sent for *_, sent in commands.values()]


def test_a_message_with_too_many_files_is_refused_and_not_cut(chat, bench):
    write(bench.workspace, files := {f"{number}.txt": "a" for number in range(21)})
    assert "at most 20 files" in chat(" ".join(f"@{name}" for name in files), expect=2).stderr


def test_a_file_is_attached_however_unicode_was_saved_and_another_encoding_is_named(chat, model, bench):
    encodings = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
    write(bench.workspace, {name: "café\r\nthé\r\n".encode(name) for name in encodings})
    model.script("Seen.")
    assert "is not UTF-8 text" in chat(" ".join(f"@{name}" for name in encodings)).stderr
    assert re.findall(r"attached the file (.*):\ncafé\nthé\n", model.requests[0].text) == encodings[:3]


def test_a_run_that_was_cut_short_goes_on_and_one_that_ended_does_not(chat, model):
    model.script(503, "Done.")
    done = chat("Hello.", "/continue", "/continue", expect=None)
    assert done.stdout == "Done.\n"
    assert "Nothing was cut short" in done.stderr


def test_a_rollback_says_that_the_team_still_has_the_edit(chat, bench):
    checkout = Checkout(bench.folder)
    edit = checkout.accept(checkout.memory())
    checkout.git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert "origin/main still has this edit" in chat(f"/refine rollback {edit.id}").output
