from harness.base.conversation import Image
from harness.base.redaction import without_images
from tests.security.cells import play
from tests.support.shell import git

PICTURE = Image("image/png", "cGljdHVyZSBvZiBhIGtleQ==")
NOTE = "left out: an image cannot be redacted"


def test_evidence_says_where_an_image_was_left_out(bench):
    lesson = "await harness.create('memory', 'a', 'Use tabs.', description='Tabs.', reason='Told so.')"
    play(bench, lesson, images=(PICTURE,))
    [edit] = bench.json("review")
    assert [image for event in edit.evidence for image in event.get("images", ())] == [
        {"media_type": NOTE, "data": ""}
    ]


def test_a_pin_holds_no_image_that_a_cell_showed(bench):
    play(bench, "display({'image/png': b'\\x89PNG\\r\\n\\x1a\\n.picture of a key'}, raw=True)")
    bench.call("pin", "--trust")
    history = git(bench.folder, "log", "-p", "--text")
    assert PICTURE.data not in history
    assert NOTE in history


def test_an_image_in_a_tools_result_is_left_out_too():
    answer = {"value": {"images": [{"media_type": "image/png", "data": PICTURE.data}]}}
    assert without_images(answer) == {"value": {"images": [{"media_type": NOTE, "data": ""}]}}
