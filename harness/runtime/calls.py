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
from harness.runtime.policy import Ending, Policy, Record
from harness.trajectory.events import HostAnswered, HostCalled

if TYPE_CHECKING:  # A replay needs no model.
    from harness.runtime.setup import Setup

_LOGGED_CHARACTERS = 4000


def as_logged(value: Json) -> Json:
    """Arguments as the log holds them. A program may pass its whole context through a call."""
    if isinstance(value, str):
        return clip(value, _LOGGED_CHARACTERS)
    if isinstance(value, list):
        return [as_logged(item) for item in value]
    if isinstance(value, dict):
        return {key: as_logged(item) for key, item in value.items()}
    return value


class Calls:
    """The host calls of one run."""

    def __init__(self, policies: Sequence[Policy], record: Record, setup: "Setup") -> None:
        self._policies, self._record, self._setup = policies, record, setup

    async def answer(self, name: str, args: dict[str, Json]) -> Json:
        logged = as_logged(self._setup.redactor.mask_json(args))
        called = self._record(HostCalled(name=name, args=logged), durable=True)
        try:
            value = msgspec.to_builtins(await self._call(name, args))
        except (HarnessError, Ending, OSError) as error:
            message = error.reason or error.status if isinstance(error, Ending) else str(error)
            kind = error.kind if isinstance(error, Refusal) else "HostError"
            refused = await self._answered(
                called, HostAnswered(call=called.seq, error=message, error_kind=kind)
            )
            raise Refusal(refused.error or "", kind) from error
        answered = await self._answered(called, HostAnswered(call=called.seq, value=value))
        return answered.value  # masked, since the host can read what a cell cannot

    async def _call(self, name: str, args: dict[str, Json]) -> object:
        for policy in self._policies:
            await policy.before_call(name)
        for policy in self._policies:
            kind: type = type(policy)
            if method := _host_calls(kind).get(name):
                try:
                    checked = checked_arguments(method, args)
                except UsageError as error:
                    raise Refusal(f"{name}: {error}", "TypeError") from error
                return await method(policy, **checked)
        raise Refusal(f"The host has no call named {name!r}.")

    async def _answered(self, called: HostCalled, answer: HostAnswered) -> HostAnswered:
        answer = self._record(answer)
        for policy in self._policies:
            await policy.after_call(called)
        return answer


@cache
def _host_calls(policy: type) -> dict[str, Callable[..., Any]]:
    return {method.host_call: method for method in vars(policy).values() if hasattr(method, "host_call")}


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
