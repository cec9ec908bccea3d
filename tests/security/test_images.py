from harness.base.conversation import Image
from harness.base.redaction import without_images
from harness.edits.evidence import evidence_of
from harness.edits.states import pending_edits
from harness.proof.pin import pin
from tests.security.cells import play
from tests.support.shell import git

PICTURE = Image("image/png", "cGljdHVyZSBvZiBhIGtleQ==")
NOTE = "left out: an image cannot be redacted"


def test_evidence_says_where_an_image_was_left_out(bench):
    lesson = "await harness.create('memory', 'a', 'Use tabs.', description='Tabs.', reason='Told so.')"
    play(bench, lesson, images=(PICTURE,))
    events = evidence_of(bench.repository, pending_edits(bench.repository)[0]).events
    assert [image for event in events for image in getattr(event, "images", ())] == [Image(NOTE, "")]


def test_a_pin_holds_no_image_that_a_cell_showed(bench):
    play(bench, "display({'image/png': b'\\x89PNG\\r\\n\\x1a\\n.picture of a key'}, raw=True)")
    pin(bench.repository, bench.store.ids()[0], trust=True)
    history = git(bench.folder, "log", "-p", "--text")
    assert PICTURE.data not in history
    assert NOTE in history


def test_an_image_in_a_tools_result_is_left_out_too():
    answer = {"value": {"images": [{"media_type": "image/png", "data": PICTURE.data}]}}
    assert without_images(answer) == {"value": {"images": [{"media_type": NOTE, "data": ""}]}}
