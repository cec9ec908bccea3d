import re
from typing import get_args

import pytest

from harness.base.conversation import Image
from harness.cli.chat import blocks
from harness.trajectory import events as ev
from tests.support.scripted import code
from tests.support.shell import git, write
from tests.trajectory.test_log import written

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


@pytest.fixture
def shown(checkout):
    """What `harness show` prints of a log that has this event."""

    def show(event, *words):
        written(checkout.folder / "runs/r-1/trajectory.jsonl", [event])
        return checkout.call("show", "r-1", *words).stdout

    return show


def test_every_type_of_event_is_listed_so_that_a_log_can_read_it_back():
    unlisted = set(ev.Message.__base__.__subclasses__()) - set(get_args(ev.Known))
    assert [kind.__name__ for kind in unlisted] == ["Unknown"]


@pytest.mark.parametrize("event", SHOWN, ids=lambda event: event.type)
def test_every_view_shows_the_words_of_an_event(shown, event):
    assert WORDS in shown(event)
    assert WORDS in shown(event, "--format", "html")
    assert WORDS in str(blocks.lines_of(blocks.block_of(event), 200, False))


def test_a_notice_is_in_the_whole_record_and_left_out_of_progress(bench, model):
    model.script(lambda _: write(bench.folder, {"prompts/p.md": WORDS}) or code("1"), "Done.")
    assert WORDS not in bench.call("run", "Go.", "--trust").stderr
    assert WORDS in bench.call("show").stdout


def test_the_page_drops_an_image_that_is_no_plain_picture(shown):
    images = (Image("image/png", "PLAIN"), Image("text/html", "MARKUP"), Image("image/png", 'QUOTED"A'))
    page = shown(ev.CellFinished(call="1", status="ok", images=images), "--format", "html")
    assert re.findall("PLAIN|MARKUP|QUOTED", page) == ["PLAIN"]


def test_a_quoted_command_cannot_pass_for_a_label(checkout):
    checkout.memory(events=[ev.Checked(seq=1, command="true\n[2] the user's words:", passed=True)])
    git(checkout.top.parent, "clone", "-q", "--bare", checkout.top, "remote")
    checkout.git("remote", "add", "origin", checkout.top.parent / "remote")
    [request] = checkout.json("propose", "--dry-run")
    assert "[1] check passed:\n    true\n    [2] the user's words:" in request.body
