"""Finding the command."""

import pytest

from tests.support.shell import harness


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
