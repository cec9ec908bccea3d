import pytest

from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.trees import snapshot
from tests.support.shell import prebuilt, write


@pytest.fixture
def repository(tmp_path):
    """A committed harness with no entries."""
    prebuilt(tmp_path / "h", {"harness.yaml": "format: 1\n"})
    return Repository.open(tmp_path / "h")


@pytest.fixture
def build(repository):
    """Saves files in the harness and compiles it."""

    def compile_with(files=None):
        write(repository.folder, files or {})
        return compile_tree(repository, snapshot(repository))

    return compile_with
