import pytest
from ruamel.yaml import YAML

from tests.support.checkout import compiled_at
from tests.support.folder import Folder
from tests.support.shell import commit, git


class Team(Folder):
    """A committed harness that its user trusts."""

    def __init__(self, folder, files=None):
        super().__init__(folder)
        commit(folder, {"harness.yaml": "format: 1\n"} | (files or {}))
        if any(path.endswith(".py") for path in files or ()):
            self.call("trust")

    @property
    def compiled(self):
        return compiled_at(self.folder)

    @property
    def state(self):
        return git(self.folder, "rev-parse", "HEAD"), git(self.folder, "status", "--porcelain")

    def text(self, path):
        return (self.folder / path).read_text()

    def yaml(self, path):
        return YAML().load(self.folder / path)

    def __call__(self, command, *args, expect=0, plain=False):
        return (
            self.call(command, *args, expect=expect).output
            if plain
            else self.json(command, *args, expect=expect)
        )


@pytest.fixture
def team(tmp_path):
    return lambda name, files=None: Team(tmp_path / name, files)


@pytest.fixture
def us(team):
    return team("us")
