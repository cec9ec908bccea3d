import datetime

import pytest

from harness.proof.replay.comparing import compare, masked

# Each worker must collect the same tests.
NOW = datetime.datetime.combine(datetime.date.today(), datetime.time(12, 0, 1, 500))
THEN = datetime.datetime(2024, 3, 5, 9, 7, 1, 250)


def differs(recorded, replayed, variant=None):
    return bool(compare(masked(recorded), masked(replayed), variant and masked(variant)).diff)


@pytest.mark.parametrize(
    ("recorded", "replayed"),
    [
        ("===== 6 failed in 9.91s =====", "=== 6 failed in 70.02s (0:01:10) ===="),
        ("Ran 2 tests in 0.001s", "Ran 2 tests in 0.130s"),
        ("  ✓ adds\n  1 passing (9ms)", "  ✓ adds (52ms)\n  1 passing (2s)"),
        ("Time:        1.2 s", "Time:        3 s"),
        ("# duration_ms 45.3", "# duration_ms 101.25"),
        ("real\t0m0.003s", "real\t1m2.500s"),
        ("/tmp/pytest-of-ann/pytest-3/test_a0/x", "/tmp/pytest-of-bo/pytest-41/test_a0/x"),
        ("in /tmp/tmpk2j_9xq1/a and tmp.Xk29dLq0Pz", "in /tmp/tmp0aaz81mm/a and tmp.B7yyTq11aa"),
        (f"at {THEN}", f"at {NOW}"),
        (THEN.isoformat() + "Z", NOW.isoformat() + "Z"),
        (repr(THEN), repr(NOW)),
        (THEN.ctime(), NOW.ctime()),
        (f"-rw-r--r-- 1 ann 4 {THEN:%b %e %H:%M} a", f"-rw-r--r-- 1 ann 4 {NOW:%b %e %H:%M} a"),
        ("1709629621.25", str(NOW.timestamp())),
        ("a\nb\nc 1\n[… cut …]\nx\ny\nz", "a\nb\nc\n[… cut …]\nw\nxx\ny\nz"),
    ],
)
def test_durations_the_present_time_and_temporary_names_are_no_difference(recorded, replayed):
    assert not differs(recorded, replayed)


@pytest.mark.parametrize(
    ("recorded", "replayed"),
    [
        ("6 failed, 253 passed in 1.20s", "259 passed in 1.20s"),
        ("Ran 2 tests in 0.001s", "Ran 1 test in 0.001s"),
        ("due 2024-03-05 09:07", "due 2024-05-03 09:07"),
        ("total 1709629621", "total 1709629622"),
        ("version 1.2.3", "version 1.2.4"),
        ("wrote /tmp/a.txt", "wrote /tmp/b.txt"),
        ("0.25 of 3 samples", "0.75 of 3 samples"),
    ],
)
def test_a_count_a_date_or_a_value_is_a_difference(recorded, replayed):
    assert differs(recorded, replayed)


@pytest.mark.parametrize(
    ("recorded", "variant", "replayed", "expected"),
    [
        ("pid 71 gave 5\nend", "pid 802 gave 5\nend", "pid 9 gave 5\nend", False),
        ("pid 71 gave 5\nend", "pid 802 gave 5\nend", "pid 9 gave 6\nend", True),
        ("pid 71 gave 5\nend", "pid 802 gave 5\nend", "pid 9 gave 5\nend\nmore", True),
        ("a\nb\nc", "b\na\nc", "c\nb\na", False),
        ("x7 3 passed", "y8 3 passed", "z9 4 passed", True),
    ],
)
def test_only_what_differed_when_it_was_pinned_may_differ_again(recorded, variant, replayed, expected):
    assert differs(recorded, replayed, variant) == expected
