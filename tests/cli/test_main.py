"""Finding the command."""

import re
import subprocess

import pytest

from harness.cli.main import cli
from tests.support.shell import HARNESS, harness


def test_shared_options_may_come_before_the_command(bench, model):
    model.script("Done.")
    run = bench.run().run
    assert [row["run"] for row in harness("-H", bench.folder, "--json", "runs").json] == [run]
    assert "Did you mean `harness runs`?" in harness("-H", bench.folder, "runss", expect=2).stderr


@pytest.mark.parametrize("command", [(), ("run",)])
def test_help_is_also_a_word(command):
    assert harness("help", *command).stdout == harness(*command, "--help").stdout


def test_version_as_a_word_points_to_the_option():
    assert "`harness --version`" in harness("version", expect=2).stderr


def test_each_module_of_commands_loads_in_a_new_python():
    """`harness` forks with the runner imported, which would hide an import that works in one order only."""
    context = cli.make_context("harness", ["runs"])
    names = {cli.get_command(context, name).callback.__module__: name for name in cli.list_commands(context)}
    for name in names.values():
        assert subprocess.check_output([HARNESS, name, "--help"], text=True).startswith("Usage: harness")


def test_help_lists_a_dozen_commands_and_all_of_them_on_request():
    def listed(*words):
        return re.findall(r"^  ([a-z]+)  ", harness(*words).stdout, re.MULTILINE)

    assert len(listed("--help")) == 12
    assert listed("help", "--all") == cli.list_commands(cli.make_context("harness", ["runs"]))
