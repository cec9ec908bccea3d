"""Run in a sandbox, in a skill's folder: its tests, and a record of what they really checked."""

import importlib.util
import json
import sys
import threading
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from types import FrameType
from typing import Any

import pytest


class Witness:
    """A check counts once for each passing test that made it, so a skipped or emptied test counts nothing."""

    def __init__(self) -> None:
        self.checks: Counter[str] = Counter()
        self.failures: dict[str, str] = {}
        self.ran: set[int] = set()  # lines of skill.py
        self._made: set[str] = set()
        self._raises = pytest.raises

    def raises(self, expected: Any = None, *args: Any, **named: Any) -> Any:
        self._made.add(f"raises {getattr(expected, '__name__', expected)} {named.get('match') or ''}".strip())
        return self._raises(expected, *args, **named)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        sys.settrace(self._trace)
        threading.settrace(self._trace)
        try:
            return (yield)
        finally:
            sys.settrace(None)

    def _trace(self, frame: FrameType, *_: object) -> Any:
        if frame.f_globals.get("__name__") == "skill":
            self.ran.add(frame.f_lineno)
            return self._trace

    def pytest_assertion_pass(self, orig: str) -> None:
        self._made.add(orig)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.failures[report.nodeid] = report.longreprtext.strip().rpartition("\n")[2].lstrip("E ")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.failures[report.nodeid] = crash.message if crash else report.longreprtext
        elif report.when == "call" and report.passed:
            self.checks.update(self._made or [report.nodeid.rpartition("::")[2].partition("[")[0]])
        if report.when == "teardown":
            self._made = set()


def main(record: str) -> int:
    if Path("skill.py").is_file():  # As a package, for `from . import other`.
        here = [str(Path.cwd())]
        spec = importlib.util.spec_from_file_location("skill", "skill.py", submodule_search_locations=here)
        assert spec and spec.loader
        sys.modules["skill"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["skill"])
    witness = Witness()
    pytest.raises = witness.raises  # type: ignore[assignment]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-o", "enable_assertion_pass_hook=true"]
    code = int(pytest.main([*options, "--rootdir=.", "tests"], plugins=[witness]))
    seen = {"checks": witness.checks, "failures": witness.failures, "ran": sorted(witness.ran)}
    Path(record).write_text(json.dumps({"code": code, **seen}))
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
