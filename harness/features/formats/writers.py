"""A transcript as Markdown, as a Jupyter notebook, or as an ATIF document."""

import itertools
import json
from collections.abc import Iterator

from harness.base.conversation import Image, Json
from harness.base.redaction import Redactor
from harness.base.text import fenced, printable
from harness.features.formats.transcript import Cell, Step, Transcript, transcript_of
from harness.trajectory.descriptions import SPEAKERS, pictures
from harness.trajectory.store import Store

_SOURCES = {"user": "user", "agent": "user", "runner": "system", "note": "system", "model": "agent"}
_TOOL = {
    "type": "function",
    "function": {
        "name": "ipython",
        "description": "Run a cell in a persistent IPython kernel.",
        "parameters": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
    },
}


def as_markdown(transcript: Transcript) -> str:
    """Whatever a person, a model or a cell wrote is inside a fence that it cannot close."""
    return "\n\n".join(_blocks(transcript)) + "\n"


def _heading(run: Transcript) -> str:
    cost = "unknown cost" if run.usage.cost_usd is None else f"${run.usage.cost_usd:.4f}"
    facts = [
        *([f"name: {run.name}"] if run.name else []),
        f"model: {run.model}",
        f"started: {run.started}",
        f"usage: {run.usage.input_tokens:,} tokens in, {run.usage.output_tokens:,} out, {cost}",
    ]
    return f"# {'Run' if run.run == run.root else 'Subagent'} {run.run}\n\n" + fenced("\n".join(facts))


def _words(step: Step) -> str:
    """A step without its cells."""
    text = [fenced(step.text)] if step.text.strip() else []
    return "\n\n".join(
        [f"## {SPEAKERS.get(step.speaker, 'Note')} (event {step.seq})", *text, *_pictures(step.images)]
    )


def _ending(run: Transcript) -> str:
    return f"## Status: {run.status}" + (f"\n\n{fenced(run.outcome)}" if run.outcome else "")


def _cells(step: Step) -> Iterator[str]:
    for cell in step.cells:
        yield fenced(cell.code, "python")
        if cell.output.strip() or cell.status != "ok":
            yield "Output:" if cell.status == "ok" else f"Output ({cell.status}):"
            yield fenced(cell.output)
        yield from _pictures(cell.images)
        yield from (f"Started subagent {child}." for child in cell.children)


def _blocks(run: Transcript) -> Iterator[str]:
    yield _heading(run)
    for step in run.steps:
        yield _words(step)
        yield from _cells(step)
    yield _ending(run)
    for child in run.children:
        yield from _blocks(child)


def _pictures(images: tuple[Image, ...]) -> list[str]:
    return [f"![image]({_address(image)})" for image in pictures(images)]


def _address(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def as_notebook(transcript: Transcript) -> str:
    """In nbformat 4.5. A child had a kernel of its own, so its cells are shown as text."""
    return _as_json(
        {
            "nbformat": 4,
            "nbformat_minor": 5,
            "metadata": {
                "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
                "language_info": {"name": "python"},
                "harness": {"run": transcript.run, "tree": transcript.tree},
            },
            "cells": [{"id": f"cell-{n}", **cell} for n, cell in enumerate(_notebook_cells(transcript), 1)],
        }
    )


def _notebook_cells(run: Transcript) -> Iterator[dict[str, Json]]:
    counts = itertools.count(1)
    yield _text(_heading(run))
    for step in run.steps:
        if step.text.strip() or step.images:
            yield _text(_words(step))
        for cell in step.cells:
            yield {
                "cell_type": "code",
                "metadata": {"harness": {"seq": step.seq, "status": cell.status}},
                "execution_count": None if cell.status == "skipped" else next(counts),
                "source": cell.code,
                "outputs": list(_outputs(cell)),
            }
    yield _text(_ending(run))
    yield from (_text(as_markdown(child)) for child in run.children)


def _text(source: str) -> dict[str, Json]:
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def _outputs(cell: Cell) -> Iterator[dict[str, Json]]:
    if cell.status != "ok":
        lines = cell.output.splitlines() or [f"[{cell.status}]"]
        yield {"output_type": "error", "ename": cell.status, "evalue": lines[-1], "traceback": lines}
    elif cell.output:
        yield {"output_type": "stream", "name": "stdout", "text": cell.output}
    for image in pictures(cell.images):
        yield {"output_type": "display_data", "metadata": {}, "data": {image.media_type: image.data}}


def as_atif(transcript: Transcript) -> str:
    """The Agent Trajectory Interchange Format, 1.8. Children are embedded, and images are data URLs."""
    return _as_json(_document(transcript))


def _document(run: Transcript) -> dict[str, Json]:
    children = {child.run for child in run.children}
    steps = [{"source": "system", "timestamp": run.started, "message": run.system_prompt}]
    steps += [_step(step, children) for step in run.steps]
    return _given(
        schema_version="ATIF-v1.8",
        session_id=run.root,
        trajectory_id=run.run,
        agent={
            "name": "git-harness",
            "version": run.version,
            "model_name": run.model,
            "tool_definitions": [_TOOL],
        },
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        final_metrics=_given(
            total_prompt_tokens=run.usage.input_tokens,
            total_completion_tokens=run.usage.output_tokens,
            total_cached_tokens=run.usage.cached_tokens,
            total_cost_usd=run.usage.cost_usd,
            total_steps=len(steps),
        ),
        extra=_given(
            name=run.name, status=run.status, reason=run.reason or None, answer=run.answer, tree=run.tree
        ),
        subagent_trajectories=[_document(child) for child in run.children] or None,
    )


def _step(step: Step, children: set[str]) -> dict[str, Json]:
    said = {
        "source": _SOURCES[step.speaker],
        "timestamp": step.time,
        "message": _content(step.text, step.images),
        "extra": {"seq": step.seq, "speaker": step.speaker},
    }
    if step.speaker != "model":
        return said
    calls = [
        {"tool_call_id": cell.id, "function_name": "ipython", "arguments": {"code": cell.code}}
        for cell in step.cells
    ]
    return said | _given(
        model_name=step.model,
        reasoning_content=step.thinking or None,
        tool_calls=calls or None,
        observation={"results": [_result(cell, children) for cell in step.cells]} if calls else None,
        metrics=_given(
            prompt_tokens=step.usage.input_tokens,
            completion_tokens=step.usage.output_tokens,
            cached_tokens=step.usage.cached_tokens,
            cost_usd=step.usage.cost_usd,
        ),
    )


def _result(cell: Cell, children: set[str]) -> dict[str, Json]:
    started = [{"trajectory_id": child} for child in cell.children if child in children]
    return _given(
        source_call_id=cell.id,
        content=_content(cell.output, cell.images),
        subagent_trajectory_ref=started or None,
        extra={"status": cell.status},
    )


def _content(text: str, images: tuple[Image, ...]) -> Json:
    sources = [{"media_type": image.media_type, "path": _address(image)} for image in pictures(images)]
    parts = [{"type": "image", "source": source} for source in sources]
    return [{"type": "text", "text": text}, *parts] if parts else text


def _given(**fields: Json) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if value is not None}


def _as_json(document: Json) -> str:
    """With no character that could steer a terminal."""
    text = json.dumps(document, indent=1, ensure_ascii=False)
    return (text if printable(text) == text else json.dumps(document, indent=1)) + "\n"


def render(name: str, store: Store, run: str, redactor: Redactor) -> str:
    write = {"atif": as_atif, "ipynb": as_notebook, "md": as_markdown}[name]
    return write(transcript_of(store, run, redactor))
