"""A long output is masked a block at a time."""

import asyncio
import io

import pytest

from harness.base.redaction import Redactor, Secret
from harness.kernel import output
from harness.kernel.output import Outputs, Printed

SECRET = "q7Lm2\nZp9xW4"


def shown(folder, data):
    outputs = Outputs(lambda: Redactor([Secret("KEY", SECRET)]).mask, folder)
    return asyncio.run(outputs.text(Printed(len(data), "", "end", io.BytesIO(data)), 100))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(output, "_BLOCK", 7)
    monkeypatch.setattr(output, "_OVERLAP", 30)


def test_the_kept_file_is_as_if_masked_at_once(tmp_path):
    text = "".join(f"{'é' * n} {SECRET}\n" for n in range(40))
    shown(tmp_path, text.encode())
    assert [path.read_text() for path in tmp_path.iterdir()] == [text.replace(SECRET, "[redacted KEY]")]


def test_the_end_is_shown_though_the_whole_cannot_be_kept(tmp_path):
    assert shown(tmp_path / "no/folder", b"line\n" * 200 + b"last").endswith("line\nlast")


@pytest.mark.parametrize("times", [200, 200_000])
def test_what_shrinks_to_the_limit_is_not_cut(tmp_path, times):
    assert shown(tmp_path, b"working\r" * times + b"done\n") == "done\n"
