"""What a model is told and what it answers, in no provider's format."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any  # A value that JSON can hold, whose shape a model or a cell chose.


@dataclass(frozen=True)
class Usage:
    """`input_tokens` includes the cached ones. An unknown cost or energy is None, also in any sum."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = 0.0
    joules: float | None = None  # measured only for a local model, on a machine with a counter

    def __add__(self, other: "Usage") -> "Usage":
        energy = [each.joules for each in (self, other) if each.tokens or each.joules is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            sum(each or 0 for each in energy) if energy and None not in energy else None,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Image(msgspec.Struct, frozen=True):
    media_type: str
    data: str  # base64

    @property
    def is_drawing(self) -> bool:
        """SVG, which a person can be shown and a model cannot."""
        return self.media_type == "image/svg+xml"

    def cleaned(self, clean: Callable[[str], str]) -> "Image":
        """A drawing is text, and may hold a secret. Raises ValueError if its data is not base64."""
        if not self.is_drawing:
            return self
        text = clean(base64.b64decode(self.data).decode(errors="replace"))
        return Image(self.media_type, base64.b64encode(text.encode(errors="replace")).decode())


class Call(msgspec.Struct, frozen=True):
    """One use of the `ipython` tool. With a `problem` it must not run, and the model is told that."""

    id: str
    code: str
    problem: str | None = None


class Said(msgspec.Struct, frozen=True):
    """Words for the model: from the person, another agent or the runner."""

    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Answered:
    """The model's turn. `native` holds what only `model` understands: thinking blocks, signatures."""

    text: str
    calls: tuple[Call, ...] = ()
    model: str = ""
    native: dict[str, Json] = field(default_factory=dict)


class Observed(msgspec.Struct, frozen=True):
    """The result of one call."""

    call: str
    text: str
    images: tuple[Image, ...] = ()


Turn: TypeAlias = Said | Answered | Observed
