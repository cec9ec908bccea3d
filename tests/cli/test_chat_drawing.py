"""What the chat draws."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cli.chat import blocks
from harness.cli.chat.blocks import Prose, lines_of
from harness.cli.chat.prompt import keys_of
from harness.cli.chat.screen import YES_OR_NO, Question
from harness.cli.chat.transcript import Standing, Transcript
from harness.trajectory import events as ev
from harness.trajectory.events import ApprovalAsked
from tests.support.scripted import code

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
    assert "[red]x[/red] List<String>" in drawn
    assert drawn.replace("\n", "").isprintable()
    assert "\x1b]" not in "".join(lines_of(blocks.block_of(event), 200, True))


def test_an_edit_is_a_diff():
    drawn = lines_of(blocks.output("Edited a.py\n@@ -1 +1 @@\n-old\n+new\n"), 80, True)
    assert "\x1b[31m-old" in drawn[2]
    assert "\x1b[32m+new" in drawn[3]


@given(st.lists(st.integers(1, 70), max_size=8))
def test_a_streamed_reply_is_shown_once_and_no_fence_is_split(cuts):
    text, shown = "One.\n\n```py\na\n\nb\n```\n\n- item\n\n  more of it\n\n마지막.", []

    class Screen:
        def show(self, block, **_):
            assert isinstance(block, Prose)
            assert block.text.count("```") in (0, 2)
            shown.append(block.text)

    transcript = Transcript(Screen(), None)
    for cut in sorted(cuts):
        transcript.stream(text[:cut])
        assert "".join(shown) + transcript.tail == text[:cut]
    transcript.show(ev.Reply(model="m", text=text))
    assert "".join(shown).split() == text.split()


def test_a_table_has_one_blank_line_around_it_and_loses_nothing_in_a_narrow_window():
    drawn = lines_of(Prose(f"Before.\n\n| A | B |\n|---|---|\n| 1 | {'x' * 50} |\n\nAfter."), 30, False)
    assert drawn.count("") == 2
    assert "".join(drawn).count("x") == 50


def test_a_long_question_breaks_between_words_and_keeps_its_keys_together():
    line = keys_of(Question("The model is a download of 1.1 GB. Download it?", YES_OR_NO), True, False, 24)
    rows = "".join(text for _, text in line).split("\n")
    assert rows == ["The model is a download", "of 1.1 GB. Download it?", "  y yes  n no"]


def test_a_wait_is_named_in_full():
    standing = Standing("r-1")
    standing.apply(
        "r-1",
        ev.StatusChanged(status="waiting", reason="for 3 subagents", time=datetime.now(UTC).isoformat()),
    )
    assert standing.activity == "Waiting for 3 subagents"


def test_an_edit_that_may_have_been_decided_since_is_not_called_pending(bench, model):
    model.script(
        code('await harness.create("memory", "tabs", "Tabs.", description="T", reason="Told.")'), "Ok."
    )
    (made,) = bench.events(bench.run().run, "edit")
    assert lines_of(blocks.block_of(made), 80, False) == [f"· Edit {made.id}: create memory/tabs"]


def test_only_the_hunks_of_an_edit_leave_a_cells_output():
    printed = "Edited a.py\n@@ -1,2 +1,2 @@\n same\n-old\n+new\n M a.py\n@@ -1 +1 @@\n-from git diff"
    assert blocks.without_diffs(printed) == "Edited a.py\n M a.py\n@@ -1 +1 @@\n-from git diff"


@pytest.mark.parametrize(
    "text",
    [
        "Here:\n\n````py\n" + "".join(f"    f({n})\n\n```\n" for n in range(20)) + "````\n\nDone.",
        "".join(f"- step {n}\n  and more\n" for n in range(30)),
    ],
    ids=["code", "list"],
)
def test_a_tall_block_reaches_the_scrollback_as_it_is_written_and_looks_the_same(text):
    drawn = []

    class Screen:
        def show(self, block, close=False, **_):
            drawn.extend([""] * (not close) + lines_of(block, 80, False))

    transcript, tallest = Transcript(Screen(), None), 0
    for cut in range(0, len(text), 7):
        transcript.stream(text[:cut])
        tallest = max(tallest, transcript.tail.count("\n"))
    transcript.show(ev.Reply(model="m", text=text))
    assert tallest < 12
    assert [row for row in drawn if row] == [row for row in lines_of(Prose(text), 80, False) if row]
