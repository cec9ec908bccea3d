"""The Agent Trajectory Interchange Format, 1.8. Children are embedded, and images are data URLs."""

from harness.base.conversation import Image, Json
from harness.features.formats.transcript import Cell, Step, Transcript, as_json

_SOURCES = {"user": "user", "agent": "user", "runner": "system", "note": "system", "model": "agent"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_TOOL = {
    "type": "function",
    "function": {
        "name": "ipython",
        "description": "Run a cell in a persistent IPython kernel.",
        "parameters": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
    },
}


def render(transcript: Transcript) -> str:
    return as_json(_document(transcript))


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
    parts = [
        {"type": "image", "source": {"media_type": kind, "path": f"data:{kind};base64,{image.data}"}}
        for image in images
        if (kind := image.media_type) in _IMAGE_TYPES
    ]
    return [{"type": "text", "text": text}, *parts] if parts else text


def _given(**fields: Json) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if value is not None}
