"""Recall at 5 of `harness search`, by words alone and with the `semantic` extra.

    python benchmarks/recall.py FOLDER

FOLDER holds entries.json (name -> description) and queries.jsonl (lines of {"query", "entry"}).
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.entries import meaning, trees
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.search import search


def slug(name: str) -> str:
    return "-".join(re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", name)).lower()


def main(data: Path) -> None:
    entries = json.loads((data / "entries.json").read_text())
    queries = [json.loads(line) for line in (data / "queries.jsonl").read_text().splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(["git", "init", "-q", folder], check=True)
        (folder / "harness.yaml").write_text("format: 1\n")
        (folder / "memories").mkdir()
        for name, text in entries.items():
            (folder / f"memories/{slug(name)}.md").write_text(
                f"---\ndescription: {json.dumps(text)}\n---\n{text}\n"
            )
        repository = Repository.open(folder)
        compiled = compile_tree(repository, trees.snapshot(repository))
        for label, switch in (("words", "0"), ("semantic", "1")):
            os.environ["HARNESS_SEMANTIC"] = switch
            if label == "semantic" and not meaning.available(True):
                break
            found = [
                slug(row["entry"])
                in [hit.entry.name for hit in search(repository, compiled, row["query"], 5)]
                for row in queries
            ]
            shares = [f"{sum(part) / len(part):.3f}" for part in (found, found[::2], found[1::2])]
            print("{}: {} of all queries ({} of the even, {} of the odd)".format(label, *shares))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
