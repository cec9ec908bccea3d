"""What the chat draws, and the shell's completion."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cli.chat import blocks
from harness.cli.chat.paint import Prose, lines_of
from harness.cli.chat.transcript import Transcript
from harness.text import printable
from harness.trajectory import events as ev
from harness.trajectory.approval_events import ApprovalAsked
from tests.support.shell import HARNESS, harness

HOSTILE = "[red]x[/red] List<String> \x1b]0;title\x07 &#27;[2J &#13; &#x202e; [a](http://example.com)"


@pytest.mark.parametrize(
    "event",
    [
        ev.Reply(model="m", text=HOSTILE),
        ev.CellStarted(call="1", code=HOSTILE),
        ev.CellFinished(call="1", status="ok", output=HOSTILE),
        ev.Message(source="user", text=HOSTILE),
        ev.Remarked(text=HOSTILE),
        ApprovalAsked(id="a-1", kind="command", subject=HOSTILE, reason=HOSTILE),
    ],
    ids=lambda event: event.type,
)
def test_outside_text_stays_text(event):
    drawn = "\n".join(lines_of(blocks.block_of(event), 200, False))
    assert "[red]x[/red] List<String>" in drawn and printable(drawn) == drawn
    assert "\x1b]" not in "".join(lines_of(blocks.block_of(event), 200, True))


def test_an_edit_is_a_diff():
    drawn = lines_of(blocks.output("Edited a.py\n@@ -1 +1 @@\n-old\n+new\n"), 80, True)
    assert "\x1b[31m-old" in drawn[2] and "\x1b[32m+new" in drawn[3]


@given(st.lists(st.integers(1, 70), max_size=8))
def test_a_streamed_reply_is_shown_once_and_no_fence_is_split(cuts):
    text, shown = "One.\n\n```py\na\n\nb\n```\n\n- item\n\n  more of it\n\n마지막.", []

    class Screen:
        def show(self, block, **_):
            assert isinstance(block, Prose) and block.text.count("```") in (0, 2)
            shown.append(block.text)

    transcript = Transcript(Screen())
    for cut in sorted(cuts):
        transcript.stream(text[:cut])
        assert "".join(shown) + transcript.tail == text[:cut]
    transcript.show(ev.Reply(model="m", text=text))
    assert "".join(shown).split() == text.split()


@pytest.mark.parametrize(
    ("typed", "offered"), [("rev", "review"), ("--cont", "--continue"), ("run --unt", "--until")]
)
def test_bash_completes_commands_and_options(typed, offered):
    script = f"""eval "$(_HARNESS_COMPLETE=bash_source {HARNESS})"
COMP_WORDS=(harness {typed}); COMP_CWORD={len(typed.split())}
_harness_completion {HARNESS}; echo "${{COMPREPLY[@]}}" """
    assert offered in subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split()


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_are_offered_commands(shell):
    asked = {"COMP_WORDS": "harness rev", "COMP_CWORD": "rev" if shell == "fish" else "1"}
    assert "revert" in harness(env={"_HARNESS_COMPLETE": f"{shell}_complete", **asked}).stdout


@pytest.mark.parametrize("completing", [False, True])
def test_help_and_completion_import_no_command(completing):
    asked = {"_HARNESS_COMPLETE": "zsh_complete", "COMP_WORDS": "harness ", "COMP_CWORD": "1"}
    program = "import atexit, sys\natexit.register(lambda: print(*sys.modules))\n"
    program += "from harness.cli.main import main\nmain()"
    environ = os.environ | (asked if completing else {})
    said = subprocess.run(
        [sys.executable, "-c", program, "--help"], env=environ, capture_output=True, text=True
    )
    assert "Adopt an edit" in said.stdout and "harness.cli.commands" not in said.stdout
    assert not {"rich", "asyncio", "textual", "prompt_toolkit"} & set(said.stdout.split())
