"""Make docs/review.png: one self-edit under review, in a scratch harness.

The model is a recording, written below. The kernel, the edits and the page are real.
It needs Playwright and a `chromium` on PATH, and looks best with the font Inter installed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "review.png"
MOST_BYTES = 300_000
HARNESS = str(Path(sys.executable).with_name("harness"))
ORDERS = "id;customer;amount\n1;north;1200,50\n2;south;845,00\n3;east;2310,25\n"
MEMORY = """\
---
description: How to read the shop's exports
---
The shop writes its exports to exports/ every night.
They are plain CSV, so csv.DictReader reads them.
Amounts are in euros, and include tax.
"""
LESSON = """\
The shop writes its exports to exports/ every night.
Fields are separated by semicolons: pass delimiter=";".
Amounts have a decimal comma: 1200,50 is 1200.50.
Amounts are in euros, and include tax.
"""
TASK = "What did the shop take yesterday? Add up exports/orders.csv."
CELLS = (
    'print(open("exports/orders.csv").read())',
    'import csv\nrows = csv.DictReader(open("exports/orders.csv"), delimiter=";")\n'
    'total = sum(float(r["amount"].replace(",", ".")) for r in rows)\ntotal',
    f'await harness.update("memory", "shop-exports", {LESSON!r}, span=(2, history[-1]["seq"] - 3),\n'
    '    description="Exports use semicolons and decimal commas",\n'
    '    reason="The memory called the exports plain CSV, "\n'
    '           "but orders.csv has semicolons and decimal commas.",\n'
    '    expect="The first read of an export gives the right total.")\nfinish(total)',
)
EARLIER = "From now on, report money with two decimals."
REMEMBER = (
    'await harness.create("prompt", "money", "Report money with two decimals.", reason="The user asked.",\n'
    '    description="Report money with two decimals")\nfinish("Noted.")'
)


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root, self.project = root, root / "shop"
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(("HARNESS_", "GIT_"))}
        self.environ |= {"HARNESS_HOME": str(root / "state"), "HARNESS_NO_DAEMON": "1"}
        self.environ |= {"HOME": str(root)}  # Evidence has `~` for it, so the picture shows no path.
        for who in ("AUTHOR", "COMMITTER"):
            self.environ |= {f"GIT_{who}_NAME": "Demo", f"GIT_{who}_EMAIL": "demo@localhost"}

    def do(self, *command: str) -> str:
        done = subprocess.run(command, cwd=self.project, env=self.environ, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def learn(self) -> None:
        replies = [{"when": EARLIER, "code": REMEMBER}]
        replies += [{"turn": turn, "code": cell} for turn, cell in enumerate(CELLS)]
        recording = self.root / "replies.jsonl"
        recording.write_text("".join(json.dumps(reply) + "\n" for reply in replies))
        (self.project / "exports").mkdir(parents=True)
        (self.project / "exports/orders.csv").write_text(ORDERS)
        self.do("git", "init", "-q", "-b", "main")
        self.do(HARNESS, "init")
        (self.project / ".harness/memories").mkdir(exist_ok=True)
        (self.project / ".harness/memories/shop-exports.md").write_text(MEMORY)
        self.do("git", "add", ".")
        self.do("git", "commit", "-qm", "Describe the exports")
        run = (HARNESS, "run", "--trust", "--model", f"recorded/{recording}")
        self.do(*run, EARLIER)
        self.do(HARNESS, "accept", "--all")
        self.do(*run, TASK)
        (branch,) = self.do("git", "branch", "--list", "refine/*", "--no-merged").split()
        self.do(HARNESS, "gate", "--trust", branch.removeprefix("refine/"))

    def photograph(self, chromium: str) -> bytes:
        serve = (HARNESS, "serve", "--no-open")
        with (
            subprocess.Popen(serve, cwd=self.project, env=self.environ, stdout=subprocess.PIPE) as server,
            sync_playwright() as playwright,
        ):
            try:
                assert server.stdout
                browser = playwright.chromium.launch(executable_path=chromium)
                page = browser.new_page(viewport={"width": 1360, "height": 800}, device_scale_factor=1.5)
                page.goto(server.stdout.readline().decode().strip())
                page.wait_for_selector(".line.added")
                if self.root.name in page.inner_text("body"):
                    sys.exit("The page shows the scratch folder's path.")
                return page.screenshot()
            finally:
                server.terminate()


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("There is no `chromium` on PATH. Install it first.")
    with tempfile.TemporaryDirectory(prefix="harness-picture-") as folder:
        scratch = Scratch(Path(folder).resolve())
        scratch.learn()
        picture = scratch.photograph(chromium)
    if len(picture) > MOST_BYTES:
        sys.exit(f"The picture takes {len(picture):,} bytes, over the {MOST_BYTES:,} that it may.")
    PICTURE.write_bytes(picture)
    print(f"Wrote {PICTURE} ({len(picture):,} bytes).")


if __name__ == "__main__":
    main()
