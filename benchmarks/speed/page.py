"""The review page's screens in Chromium, from the request to the first full drawing."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.lab import HARNESS, Lab, Row
from benchmarks.speed.many import copy_the_run
from harness.edits.edit import Draft, cite_tool
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.entries.layers import on_disk
from harness.entries.repository import Repository
from harness.service.client import shut_down

RUNS, EDITS = 3000, 250
SCREENS = {"edits": ".line.added", "runs": ".row.model", "history": "tbody tr", "approvals": ".empty"}


def screens(lab: Lab) -> Iterator[Row]:
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        print("The review page is left out: there is no `chromium` on PATH.", file=sys.stderr)
        return
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(_served(_filled(lab, share))) for share in (1, 10)]
        page = stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium).new_page()

        def opening(link: str, screen: str) -> float:
            page.goto("about:blank")
            began = time.monotonic()
            page.goto(f"{link}#/{screen}")
            page.wait_for_function("found => document.querySelector(found)", arg=SCREENS[screen])
            return (time.monotonic() - began) * 1000

        for screen in SCREENS:
            whole, tenth = lab.medians(*(lambda link=link, s=screen: opening(link, s) for link in links))
            measure = f"The page's {screen}, with {RUNS:,} runs and {EDITS} pending edits"
            yield Row(measure, whole, tenth, "ms", "a tenth of them", 2)


def _filled(lab: Lab, share: int) -> Path:
    folder = lab.new_harness(f"page-{share}")
    lab.cells("ours", 1, harness=folder)
    shut_down()
    copy_the_run(folder, RUNS // share - 1)
    repository = Repository.open(folder)
    author = Author(repository, on_disk(repository))
    for number in range(EDITS // share):
        draft = Draft(
            "create", "memory", f"note-{number}", f"Restart worker w{number}.", reason="A benchmark."
        )
        make_edit(author, draft, cite_tool("benchmark"))
    return folder


@contextlib.contextmanager
def _served(folder: Path) -> Iterator[str]:
    command = (HARNESS, "serve", "--no-open", "-H", folder)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
