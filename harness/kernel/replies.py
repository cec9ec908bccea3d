"""Reading what a kernel sends back. A cell can forge any of it, so shapes and sizes are checked."""

import base64
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import msgspec

from harness.conversation import Image, Json
from harness.errors import HarnessError
from harness.kernel.interface import Carried, CellResult, Variable
from harness.text import one_line

MOST_IMAGES = 8
LARGEST_IMAGE = 5_000_000  # in base64
LARGEST_ANSWER = 5 * 2**20
MOST_VARIABLES = 10_000
_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}

T = TypeVar("T")


@dataclass(frozen=True)
class _Executed:
    status: Literal["ok", "error"]
    images: tuple[Image, ...] = ()
    answers: tuple[Json, ...] = ()


@dataclass(frozen=True)
class _Operated(Generic[T]):
    value: T | None = None
    error: str | None = None


def _decode(reply: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply, type=shape)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HarnessError(f"the kernel's reply made no sense ({one_line(str(error))})") from error


def _is_image(image: Image) -> bool:
    signature = _SIGNATURES.get(image.media_type)
    if signature is None or len(image.data) > LARGEST_IMAGE:
        return False
    try:
        return base64.b64decode(image.data, validate=True).startswith(signature)
    except ValueError:
        return False


def cell(reply: bytes, output: str) -> CellResult:
    try:
        executed = _decode(reply, _Executed)
        if executed.answers and len(msgspec.json.encode(executed.answers)) > LARGEST_ANSWER:
            raise HarnessError("the answer is too large")
    except HarnessError as error:
        return CellResult("error", f"{output}[{error}]\n")
    images = tuple(filter(_is_image, executed.images[:MOST_IMAGES]))
    if len(images) < len(executed.images):
        output += "[an image was left out: it is not a PNG or a JPEG]\n"
    return CellResult(
        executed.status, output, images, bool(executed.answers), next(iter(executed.answers), None)
    )


def outcome(reply: bytes, shape: type[T]) -> T | None:
    operated: _Operated[T] = _decode(reply, _Operated[shape])  # type: ignore[valid-type]
    if operated.error is not None:
        raise HarnessError(one_line(operated.error, 500))
    return operated.value


def variables(found: list[Variable] | None) -> list[Variable]:
    return [
        Variable(one_line(variable.name), one_line(variable.type), min(max(variable.size, 0), 2**62))
        for variable in (found or [])[:MOST_VARIABLES]
    ]


def carried(found: Carried | None) -> Carried:
    found = found or Carried()
    lost = list(found.lost.items())[:MOST_VARIABLES]
    return Carried(
        tuple(map(one_line, found.names[:MOST_VARIABLES])),
        {one_line(name): one_line(reason, 200) for name, reason in lost},
    )
