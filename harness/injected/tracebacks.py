"""Tracebacks for a model: short, plain, the same every time, and with no frame of the runner's."""

import asyncio
import concurrent.futures
import re
import traceback
from pathlib import Path

import IPython

CELL_PREFIX = "<cell-"
FIRST_FRAMES, LAST_FRAMES = 4, 5

_CELL = re.compile(r"<cell-[0-9a-f]+>")
_MACHINERY = (
    *(f"{Path(file).parent}/" for file in (__file__, IPython.__file__, asyncio.__file__)),
    f"{Path(concurrent.futures.__file__).parent}/",
    "<frozen importlib",
    "<decorator-gen",
)


def _trim(report: traceback.TracebackException) -> None:
    frames = [
        traceback.FrameSummary(frame.filename, frame.lineno, frame.name, line=(frame.line or "")[:200])
        for frame in report.stack
        if not frame.filename.startswith(_MACHINERY)
    ]
    if (extra := len(frames) - FIRST_FRAMES - LAST_FRAMES) > 1:
        frames[FIRST_FRAMES:-LAST_FRAMES] = [traceback.FrameSummary(f"<{extra} more>", 0, "…", line="")]
    report.stack = traceback.StackSummary.from_list(frames)
    for linked in (report.__cause__, report.__context__, *(getattr(report, "exceptions", None) or ())):
        if linked is not None:
            _trim(linked)


def describe(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    _trim(report)
    text = _CELL.sub("<cell>", "".join(report.format()))
    text = re.sub(r'File "<(\d+) more>", line 0, in …', r"[\1 more frames]", text)
    return re.sub(rf"\b{__package__}(\.\w+)*\.(?=[A-Z]\w*(:|$))", "", text, flags=re.MULTILINE)
