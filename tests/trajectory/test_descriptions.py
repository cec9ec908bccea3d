from typing import get_args

import pytest

from harness.base.conversation import Image
from harness.cli.chat import blocks
from harness.cli.lines import lines_of
from harness.cli.web.rows import rows_of
from harness.trajectory import events as ev
from harness.trajectory.descriptions import quoted
from harness.trajectory.event import Event, Unknown

WORDS = "the words"
SHOWN = [
    ev.Message(source="user", text=WORDS),
    ev.Message(source="agent", text=WORDS),
    ev.Reply(model="m", text=WORDS),
    ev.Reply(model="m", problem=WORDS),
    ev.CellStarted(call="1", code=WORDS),
    ev.CellFinished(call="1", status="timeout", output=WORDS),
    ev.Checked(command=WORDS, passed=False),
    ev.Remarked(text=WORDS, warning=True),
    ev.ChildStarted(child="r-2", name=WORDS),
    ev.EditMade(id="e-1", commit="c", branch="b", action="create", kind="memory", name=WORDS),
    ev.ApprovalAsked(id="a-1", kind="command", subject=WORDS, reason="To deploy."),
    ev.ApprovalAsked(id="a-1", kind="command", subject="deploy", reason=WORDS),
    ev.ApprovalDecided(id="a-1", granted=False, note=WORDS),
    ev.StatusChanged(status="limit", reason=WORDS),
]
VIEWS = {
    "show": lambda event: str([line.text for line in lines_of(event, None)]),
    "chat": lambda event: str(blocks.lines_of(blocks.block_of(event), 200, False)),
    "page": lambda event: str(list(rows_of([event]))),
}


def test_every_type_of_event_is_listed_so_that_a_log_can_read_it_back():
    assert set(get_args(ev.Known)) == set(Event.__subclasses__()) - {Unknown}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("event", SHOWN, ids=lambda event: event.type)
def test_every_view_shows_the_words_of_an_event(event, view):
    assert WORDS in VIEWS[view](event)


def test_a_notice_is_in_the_whole_record():
    assert list(lines_of(ev.Message(source="runner", text=WORDS, mode="notice"), None))


def test_a_notice_is_left_out_of_progress():
    assert not list(lines_of(ev.Message(source="runner", text=WORDS, mode="notice"), 9))


def test_the_page_drops_an_image_that_is_no_plain_picture():
    images = (Image("image/png", "AAAA"), Image("text/html", "AAAA"), Image("image/png", 'A"A'))
    [row] = rows_of([ev.CellFinished(call="1", status="ok", images=images)])
    assert row.images == images[:1]


def test_a_quoted_command_cannot_pass_for_a_label():
    check = ev.Checked(seq=4, command="true\n[5] the user's words:", passed=True)
    assert quoted([check], 400) == "[4] check passed:\n    true\n    [5] the user's words:"
