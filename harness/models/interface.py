"""What the rest of the runner knows of a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness.base.conversation import Answered, Json, Turn, Usage
from harness.base.errors import HarnessError
from harness.base.run_settings import ModelSettings, Price, Thinking


class ModelError(HarnessError):
    """The provider refused for good: a bad key, an unknown model, no credit."""


class MissingKey(ModelError):
    """No key is to be had in this environment."""


class Outage(ModelError):
    """The provider could not be reached, or kept failing, through every retry and fallback."""


class ContextOverflow(ModelError):
    """The request does not fit the model's window."""


@dataclass(frozen=True)
class ModelChoice:
    """Which model to open. With no `name`, one is found: a provider key, a local server, the embedded."""

    name: str | None
    environ: Mapping[str, str]
    base_url: str | None = None
    thinking: Thinking | None = None
    known: Mapping[str, ModelSettings] = field(default_factory=dict)  # `models` of harness.yaml


@dataclass(frozen=True)
class ModelInfo:
    name: str
    settings: ModelSettings  # opening these again gives the same model; they hold no key
    context_window: int
    max_output_tokens: int
    fenced: bool = False  # writes code in fences, having no tool calls
    small: bool = False  # gets the short base prompt
    vision: bool = False
    local: bool = False  # requests stay on this machine
    price: Price | None = None
    chosen_because: str | None = None  # set when no model was named
    provider: str = ""  # litellm's name for it; empty for any other OpenAI-compatible server
    traits: frozenset[str] = frozenset()  # what it can do, in the words of litellm's table


@dataclass(frozen=True)
class Request:
    system: tuple[str, ...]  # from stable to changing; a provider's cache marker goes after the first
    turns: Sequence[Turn]
    tool: bool = True  # whether the model may call `ipython`
    schema: Json = None  # a JSON Schema that the reply's text should fit
    max_output_tokens: int | None = None
    on_text: Callable[[str], None] | None = None  # streams the reply, when someone watches
    on_notice: Callable[[str], None] | None = None  # retries and fallbacks, for the person
    # Given the same one at each turn of a conversation, the model renders only what is new.
    memo: dict[str, Json] = field(default_factory=dict, compare=False, repr=False)
    forgotten: int = 0  # set by the model: how often this conversation has had to drop its thinking


@dataclass(frozen=True)
class Completion:
    """A reply. With a `problem` (empty, cut short, looping) it is no answer, and the model is told why."""

    turn: Answered
    usage: Usage
    seconds: float
    finish_reason: str | None = None
    thinking: str = ""
    problem: str | None = None
    raw_usage: dict[str, Json] = field(default_factory=dict)


class Model(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    async def complete(self, request: Request) -> Completion:
        """Retries what is worth retrying, then raises a `ModelError`. Cancelling it drops the request."""
