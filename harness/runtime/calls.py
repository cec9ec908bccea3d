"""Answering a cell's calls to the host: find the policy's method, check the arguments, log both ends."""

import inspect
import typing
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.text import clip
from harness.kernel.interface import Refusal
from harness.runtime.policy import Ending, Policy
from harness.trajectory.events import HostAnswered, HostCalled

if TYPE_CHECKING:
    from harness.runtime.run import Run

_LOGGED_CHARACTERS = 4000


def call_table(policies: Sequence[type[Policy]]) -> dict[str, tuple[int, Callable[..., Any]]]:
    """For each call's name, its policy's position and its method."""
    return {
        method.host_call: (index, method)
        for index, policy in enumerate(policies)
        for method in vars(policy).values()
        if hasattr(method, "host_call")
    }


def as_logged(value: Json) -> Json:
    """Arguments as the log holds them. A program may pass its whole context through a call."""
    if isinstance(value, str):
        return clip(value, _LOGGED_CHARACTERS)
    if isinstance(value, list):
        return [as_logged(item) for item in value]
    if isinstance(value, dict):
        return {key: as_logged(item) for key, item in value.items()}
    return value


async def answer(run: "Run", name: str, args: dict[str, Json]) -> Json:
    called = run.record(
        HostCalled(name=name, args=as_logged(run.family.redactor.mask_json(args))), durable=True
    )
    try:
        if name not in run.family.host.calls:
            raise Refusal(f"The host has no call named {name!r}.")
        index, method = run.family.host.calls[name]
        try:
            checked = checked_arguments(method, args)
        except UsageError as error:
            raise Refusal(f"{name}: {error}", "TypeError") from error
        value = msgspec.to_builtins(await method(run.policies[index], **checked))
    except (HarnessError, Ending, OSError) as error:
        message = error.reason or error.status if isinstance(error, Ending) else str(error)
        kind = error.kind if isinstance(error, Refusal) else "HostError"
        refused = run.record(HostAnswered(call=called.seq, error=message, error_kind=kind))
        await _answered(run, called)
        raise Refusal(refused.error or "", kind) from error
    answered = run.record(HostAnswered(call=called.seq, value=value))
    await _answered(run, called)
    return answered.value  # masked, since the host can read what a cell cannot


async def _answered(run: "Run", called: HostCalled) -> None:
    for policy in run.policies:
        await policy.after_call(called)


def checked_arguments(function: Callable[..., Any], args: dict[str, Json]) -> dict[str, Any]:
    """Convert JSON to the annotated types of the parameters after the function's first."""
    signature, hints = _parameters(function)
    try:
        signature.bind(None, **args)
    except TypeError as error:
        raise UsageError(str(error)) from error
    checked = {}
    for key, value in args.items():
        try:
            checked[key] = msgspec.convert(value, hints[key])
        except msgspec.ValidationError as error:
            raise UsageError(f"`{key}` is not valid: {error}") from error
    return checked


@cache
def _parameters(function: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    return inspect.signature(function), typing.get_type_hints(function, include_extras=True)
