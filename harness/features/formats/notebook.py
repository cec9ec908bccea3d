"""A Jupyter notebook, nbformat 4.5. A child had a kernel of its own, so its cells are shown as text."""

import itertools
from collections.abc import Iterator

from harness.base.conversation import Json
from harness.features.formats import markdown
from harness.features.formats.transcript import Cell, Transcript, as_json


def render(transcript: Transcript) -> str:
    return as_json(
        {
            "nbformat": 4,
            "nbformat_minor": 5,
            "metadata": {
                "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
                "language_info": {"name": "python"},
                "harness": {"run": transcript.run, "tree": transcript.tree},
            },
            "cells": [{"id": f"cell-{n}", **cell} for n, cell in enumerate(_cells(transcript), 1)],
        }
    )


def _cells(run: Transcript) -> Iterator[dict[str, Json]]:
    counts = itertools.count(1)
    yield _text(markdown.heading(run))
    for step in run.steps:
        if step.text.strip() or step.images:
            yield _text(markdown.words(step))
        for cell in step.cells:
            yield {
                "cell_type": "code",
                "metadata": {"harness": {"seq": step.seq, "status": cell.status}},
                "execution_count": None if cell.status == "skipped" else next(counts),
                "source": cell.code,
                "outputs": list(_outputs(cell)),
            }
    yield _text(markdown.ending(run))
    yield from (_text(markdown.render(child)) for child in run.children)


def _text(source: str) -> dict[str, Json]:
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def _outputs(cell: Cell) -> Iterator[dict[str, Json]]:
    if cell.status != "ok":
        lines = cell.output.splitlines() or [f"[{cell.status}]"]
        yield {"output_type": "error", "ename": cell.status, "evalue": lines[-1], "traceback": lines}
    elif cell.output:
        yield {"output_type": "stream", "name": "stdout", "text": cell.output}
    for image in cell.images:
        yield {"output_type": "display_data", "metadata": {}, "data": {image.media_type: image.data}}
