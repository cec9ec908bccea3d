"""Markdown. Whatever a person, a model or a cell wrote is inside a fence that it cannot close."""

from collections.abc import Iterator

from harness.base.conversation import Image
from harness.base.text import fenced
from harness.features.formats.transcript import Step, Transcript
from harness.trajectory.descriptions import SPEAKERS, pictures


def render(transcript: Transcript) -> str:
    return "\n\n".join(_blocks(transcript)) + "\n"


def heading(run: Transcript) -> str:
    cost = "unknown cost" if run.usage.cost_usd is None else f"${run.usage.cost_usd:.4f}"
    facts = [
        *([f"name: {run.name}"] if run.name else []),
        f"model: {run.model}",
        f"started: {run.started}",
        f"usage: {run.usage.input_tokens:,} tokens in, {run.usage.output_tokens:,} out, {cost}",
    ]
    return f"# {'Run' if run.run == run.root else 'Subagent'} {run.run}\n\n" + fenced("\n".join(facts))


def words(step: Step) -> str:
    """A step without its cells."""
    text = [fenced(step.text)] if step.text.strip() else []
    return "\n\n".join(
        [f"## {SPEAKERS.get(step.speaker, 'Note')} (event {step.seq})", *text, *_pictures(step.images)]
    )


def ending(run: Transcript) -> str:
    return f"## Status: {run.status}" + (f"\n\n{fenced(run.outcome)}" if run.outcome else "")


def cells(step: Step) -> Iterator[str]:
    for cell in step.cells:
        yield fenced(cell.code, "python")
        if cell.output.strip() or cell.status != "ok":
            yield "Output:" if cell.status == "ok" else f"Output ({cell.status}):"
            yield fenced(cell.output)
        yield from _pictures(cell.images)
        yield from (f"Started subagent {child}." for child in cell.children)


def _blocks(run: Transcript) -> Iterator[str]:
    yield heading(run)
    for step in run.steps:
        yield words(step)
        yield from cells(step)
    yield ending(run)
    for child in run.children:
        yield from _blocks(child)


def _pictures(images: tuple[Image, ...]) -> list[str]:
    return [f"![image](data:{image.media_type};base64,{image.data})" for image in pictures(images)]
