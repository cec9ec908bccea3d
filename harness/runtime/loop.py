"""The loop: ask the model, act on its reply, record both.

Everything else is a policy. `service/assembly.py` lists them, in the order in which they are asked here.
"""

import asyncio
import time

from harness.base.conversation import Call, Json
from harness.base.text import instructions
from harness.models.interface import ContextOverflow
from harness.runtime.run import Run
from harness.trajectory.events import CellFinished, CellStarted, Delivered, Reply


async def drive(run: Run) -> Json:
    """Work until an answer is accepted, and return it."""
    _close_open_calls(run)
    for policy in run.policies:
        await policy.started()
    while True:
        if await _accepted(run) and run.state.proposal:
            return run.state.proposal.answer
        for policy in run.policies:
            await policy.before_turn()
        _deliver(run)
        reply = await _ask(run)
        for call in reply.calls:
            await _act(run, call)
        for policy in run.policies:
            await policy.after_turn(reply)


async def _accepted(run: Run) -> bool:
    for policy in run.policies:
        if not run.state.proposal or run.has_mail or not await policy.accepts(run.state.proposal.answer):
            return False
    return not run.has_mail


def _deliver(run: Run) -> None:
    between_tasks = run.state.proposal is not None or not run.state.turns
    due = [message.seq for message in run.state.inbox if between_tasks or message.mode != "follow_up"]
    if due:
        run.record(Delivered(messages=tuple(due)))


async def _ask(run: Run) -> Reply:
    while True:
        try:
            return await run.models.reply(stream=run.watched)
        except ContextOverflow as error:
            if not any([await policy.recovers(error) for policy in run.policies]):
                raise


async def _act(run: Run, call: Call) -> None:
    if why_not := _why_not(run, call):
        run.record(CellFinished(call=call.id, status="skipped", output=f"Not run: {why_not}"))
        return
    kernel = await run.kernel.ready()
    for policy in run.policies:
        await policy.before_cell()
    run.record(CellStarted(call=call.id, code=call.code), durable=True)
    began = time.monotonic()
    cell = asyncio.ensure_future(
        kernel.execute(call.code, run.state.terms.limits.cell_seconds, run.stopwatch())
    )
    try:
        await asyncio.shield(cell)
    except asyncio.CancelledError:
        kernel.interrupt()
        raise
    finally:
        result = await cell
        finished = run.record(
            CellFinished(
                call=call.id,
                status=result.status,
                output=result.output,
                images=tuple(image.cleaned(run.redactor.mask) for image in result.images),
                finished=result.finished,
                answer=result.answer,
                skill_calls=result.skill_calls,
                seconds=round(time.monotonic() - began, 4),
            )
        )
        for policy in run.policies:
            await policy.after_cell(finished)


def _why_not(run: Run, call: Call) -> str | None:
    if call.problem or run.state.proposal:
        return call.problem or "An earlier cell called finish()."
    if "[redacted " in call.code and not call.code.lstrip().startswith("finish("):
        for mask in sorted(run.redactor.masks):
            if mask in call.code:
                return instructions("mask_in_code").format(mask=mask)
    return None


def _close_open_calls(run: Run) -> None:
    """A provider refuses, for ever, a conversation in which a call has no result."""
    for call, began in list(run.state.open_calls.items()):
        if began:
            run.record(CellFinished(call=call, status="unknown"))
        else:
            run.record(CellFinished(call=call, status="skipped", output="Not run: the run was interrupted."))
