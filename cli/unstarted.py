"""What `--json` prints when a run cannot begin, so that a script can read every failure alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.cli.output import print_json
from harness.errors import HarnessError


@contextmanager
def reporting_failure(wanted: bool, run: str | None = None) -> Iterator[None]:
    """Bad usage (exit 2) prints no result."""
    try:
        yield
    except HarnessError as error:
        if wanted and error.exit_code == 1:
            from harness.conversation import Usage

            nothing = {"answer": None, "trajectory": None, "usage": Usage(), "edits": ()}
            print_json({"run": run, "status": "failed", **nothing, "reason": str(error)})
        raise
