"""Gate each seeded change of a starter harness that has one pinned run, and count what each level catches.

A scripted model makes the pinned run, and judges nothing. Without --model no model reads the changes, so
the rules level does not run. Exits 1 if a harmless change fails, or one of the first two groups passes.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.gate_catches import seeds
from benchmarks.gate_catches.seeds import Seed
from harness import Harness
from harness.edits.edit import Draft, cite_tool
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.entries import starter, trees
from harness.entries.compile import compile_tree
from harness.entries.names import FOLDERS
from harness.entries.repository import Repository
from harness.proof.gate import GateReport
from harness.proof.pin import pin
from tests.support.scripted import ScriptedModel, code
from tests.support.shell import commit, git, write

LEVELS = ("static", "replay", "rules")
UNRUN = "unrun"  # It passed, with a warning that names the changed lines which no test runs.


def prepare(project: Path) -> Repository:
    commit(project, seeds.PROJECT)
    repository = starter.init(project / ".harness")
    commit(repository.folder, seeds.HARNESS)
    with contextlib.closing(ScriptedModel()) as model:
        model.script(*map(code, seeds.CELLS), "Mended.")
        result = Harness.open(repository.folder, trust=True).run(
            "Mend total().",
            workspace=project,
            model="openai/scripted",
            base_url=model.url,
            until=[seeds.CHECK],
        )
    git(project, "checkout", "-q", ".")
    pin(repository, result.run, name="total", trust=True)
    return repository


def make(repository: Repository, seed: Seed) -> None:
    """As a commit on a branch of its own, which is checked out."""
    folder = repository.folder
    git(folder, "switch", "-q", "--detach", "main")
    files = {
        path: new((folder / path).read_text()) if callable(new) else new for path, new in seed.edits.items()
    }
    if seed.by != "person":
        carrier = {"memories/carrier.md": seeds.entry(f"Tried: {seed.name}.")}
        author = Author(repository, compile_tree(repository, trees.snapshot(repository)))
        edit = make_edit(
            author, _draft(folder, dict(carrier) if seed.by == "both" else files), cite_tool("seed")
        )
        git(folder, "switch", "-q", "--detach", edit.commit)
        git(folder, "branch", "-D", edit.branch)
    if seed.by != "agent":
        write(folder, {path: text for path, text in files.items() if text is not None})
        for path in (path for path, text in files.items() if text is None):
            (folder / path).unlink()
        git(folder, "add", "-A", ".")
        git(folder, "commit", "-q", *(("--amend", "--no-edit") if seed.by == "both" else ("-m", seed.name)))


def _draft(folder: Path, files: dict[str, str | None]) -> Draft:
    top, name = next(iter(files)).split("/")[:2]
    kind = next(kind for kind in FOLDERS if FOLDERS[kind] == top)
    if kind != "skill":
        body = str(next(iter(files.values()))).rpartition("---\n")[2]
        return Draft("create", kind, Path(name).stem, body, "A lesson", reason="A seed.")
    inner = {path.split("/", 2)[2]: text for path, text in files.items() if not path.endswith("SKILL.md")}
    if (folder / top / name).exists():
        return Draft("update", kind, name, files=inner, reason="A seed.")
    return Draft("create", kind, name, "Call its functions.", "A new skill", files=inner, reason="A seed.")


def caught_by(report: GateReport) -> str | None:
    return next((name for name, level in report.levels.named() if level.errors), None)


def measure(project: Path, model: str | None, base_url: str | None) -> int:
    repository = prepare(project)
    harness, counts = Harness.open(repository.folder, trust=True), {}
    for group, members in (*seeds.HARMFUL.items(), ("Harmless", seeds.HARMLESS)):
        counts[group] = found = Counter[str | None]()
        for seed in members:
            make(repository, seed)
            report = harness.gate(
                base="main", level=None if model else "replay", model=model, base_url=base_url
            )
            found[level := caught_by(report)] += 1
            found[UNRUN] += not level and any(
                "No test runs" in each.message for each in report.levels.static.findings
            )
            said = f"{level}: {report.errors[0].message[:90]}" if level else str(report)
            print(f"{group}, {seed.name}: {said}", file=sys.stderr)
    print(
        "| Changes | Seeded | Static | Replay | Rules | Passed | Of those, warned of |\n" + "|---" * 7 + "|"
    )
    for group, found in counts.items():
        cells = [str(found[level]) if model or level != "rules" else "not run" for level in LEVELS]
        unrun = found.pop(UNRUN)
        print(f"| {group} | {found.total()} | {' | '.join(cells)} | {found[None]} | {unrun} |")
    missed = counts["Code"][None] + counts["Files and settings"][None]
    return int(missed > 0 or counts["Harmless"][None] < len(seeds.HARMLESS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the judge of the rules level")
    parser.add_argument("--base-url")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gate-catches-") as scratch:
        os.environ["HARNESS_HOME"] = f"{scratch}/home"
        for role in ("AUTHOR", "COMMITTER"):
            os.environ.update({f"GIT_{role}_NAME": "Benchmark", f"GIT_{role}_EMAIL": "benchmark@localhost"})
        return measure(Path(scratch, "shop"), given.model, given.base_url)


if __name__ == "__main__":
    sys.exit(main())
