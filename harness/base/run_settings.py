"""The settings that also stand in a run's log, or in a request to a host.

Every command imports these. The rest are in `settings`, which takes longer to import.
"""

from typing import Literal

import msgspec

Kind = Literal["prompt", "agent", "skill", "memory"]
Profile = Literal["readonly", "workspace", "network", "off"]
Thinking = Literal["off", "low", "medium", "high"]
Permission = Literal["allow", "ask", "deny"]

KINDS: tuple[Kind, ...] = ("prompt", "agent", "skill", "memory")
PROFILES: tuple[Profile, ...] = ("readonly", "workspace", "network", "off")  # narrowest first


class Price(msgspec.Struct, frozen=True):
    """Dollars per million tokens. Cached tokens cost the same as input unless stated."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None


class ModelSettings(msgspec.Struct, frozen=True):
    name: str
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_command: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    actions: Literal["tools", "fenced"] | None = None
    via: Literal["direct", "litellm"] | None = None
    thinking: Thinking | None = None
    temperature: float | None = None
    vision: bool | None = None
    small: bool | None = None
    price: Price | None = None
    fallback: str | None = None
    timeout: float = 600
    retries: int = 5
    local: bool | None = None  # whether its requests stay on this machine; unset, its address decides

    @property
    def fenced(self) -> bool:
        """Whether it writes its code in fences, and not in tool calls."""
        return self.actions == "fenced" if self.actions else bool(self.small)


class Limits(msgspec.Struct, frozen=True):
    """`cost`, `tokens`, `turns` and `seconds` cover a run and all its descendants; None is no limit."""

    cost: float | None = 10
    tokens: int | None = None
    turns: int | None = None
    seconds: float | None = None
    depth: int = 3
    agents: int = 2000
    concurrent: int = 32
    cell_seconds: float = 600


class OAuth(msgspec.Struct, frozen=True):
    """For an authorization server with which a client cannot register itself."""

    client_id: str | None = None
    issuer: str | None = None  # that server's address; a `client_secret` goes to no other
    client_secret: str | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] = ()


class McpServer(msgspec.Struct, frozen=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = msgspec.field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    default: Permission = "ask"
    tools: dict[str, Permission] = msgspec.field(default_factory=dict)
    max_calls: dict[str, int] = msgspec.field(default_factory=dict)  # by tool; "*" covers the whole server
    timeout: float = 120
    oauth: OAuth = OAuth()
