import json

import pytest
from click.testing import CliRunner

from harness.cli.main import cli
from harness.entries import trust
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.trees import snapshot
from tests.support.shell import commit, git


class Team:
    """A committed harness that its user made, and the command run on it in this process."""

    def __init__(self, folder, files=None):
        commit(folder, {"harness.yaml": "format: 1\n"} | (files or {}))
        self.folder, self.repository = folder, Repository.open(folder)
        trust.grant(self.repository, self.compiled, own=True)

    @property
    def compiled(self):
        return compile_tree(self.repository, snapshot(self.repository))

    @property
    def state(self):
        return git(self.folder, "rev-parse", "HEAD"), git(self.folder, "status", "--porcelain")

    def text(self, path):
        return (self.folder / path).read_text()

    def __call__(self, command, *args, expect=0, plain=False):
        words = [command, "-H", str(self.folder), *([] if plain else ["--json"]), *map(str, args)]
        result = CliRunner().invoke(cli, words, catch_exceptions=False)
        assert result.exit_code == expect, result.output
        return result.output if plain else json.loads(result.stdout)


@pytest.fixture
def team(tmp_path):
    return lambda name, files=None: Team(tmp_path / name, files)


@pytest.fixture
def us(team):
    return team("us")
