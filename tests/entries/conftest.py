import pytest

from tests.support.folder import Folder
from tests.support.shell import prebuilt, write


@pytest.fixture
def empty(tmp_path):
    """A committed harness with no entries."""
    prebuilt(tmp_path / "h", {"harness.yaml": "format: 1\n"})
    return Folder(tmp_path / "h")


@pytest.fixture
def build(empty):
    """Saves files in the harness, and gives what `harness compile` says."""

    def compile_with(files=None, *words):
        write(empty.folder, files or {})
        return empty.json("compile", *words)

    return compile_with
