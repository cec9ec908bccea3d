import tempfile
from pathlib import Path

import pytest

from tests.kernel.rig import Rig, spec_for


@pytest.fixture(scope="session")
def warm(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        rig = Rig(spec_for(tmp_path_factory.mktemp("workspace")))
    rig.workspace = rig.folder
    yield rig
    rig.close()


@pytest.fixture
def rig(warm):
    """A new kernel of the shared template, in an empty folder."""
    warm.folder = Path(tempfile.mkdtemp(dir=warm.workspace))
    return warm.fresh()


@pytest.fixture
def start():
    """Starts a template of the test's own."""
    rigs = []

    def start(*args, **kwargs):
        rigs.append(Rig(spec_for(*args, **kwargs)))
        return rigs[-1].fresh()

    yield start
    for rig in rigs:
        rig.close()
