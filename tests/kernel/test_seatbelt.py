"""The text of the macOS profile. Only the workflow's macOS job runs it."""

from pathlib import Path

from harness.kernel.access import Boundary, Rule
from harness.kernel.seatbelt import profile

RULES = (Rule(Path("/w"), "write"), Rule(Path('/w/a/"b'), "read"), Rule(Path("/w/runs"), "hidden"))


def lines(*args, network=False):
    return profile(Boundary(RULES, network=network), Path("/s"), *args).splitlines()


def test_deeper_rules_come_later_and_paths_are_quoted():
    found = lines()
    assert found.index('(allow file-write* (subpath "/w"))') < found.index(
        r'(deny file-write* (subpath "/w/a/\"b"))'
    )
    assert '(deny file-read-data (subpath "/w/runs"))' in found
    assert '(deny file-write-unlink (literal "/w/a"))' in found


def test_only_the_given_ports_of_the_machine_are_reached():
    assert [line for line in lines([5432]) if "remote ip" in line] == [
        '(allow network-outbound (remote ip "localhost:5432"))'
    ]
    assert any('remote ip "*:*"' in line for line in lines(network=True))


def test_tmp_is_usable_without_what_other_programs_keep_there(tmp_path):
    (tmp_path / "theirs").touch()
    found = lines([], tmp_path)
    allowed = found.index(f'(allow file-read-data file-write* (subpath "{tmp_path}"))')
    assert allowed < found.index(f'(deny file-read-data file-write* (subpath "{tmp_path}/theirs"))')
