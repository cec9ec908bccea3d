"""What the rest of the runner knows of kernels."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

import msgspec

from harness.base.conversation import Image, Json
from harness.base.errors import HarnessError
from harness.base.settings import SandboxSettings
from harness.git.command import Location
from harness.kernel.output import Outputs

if TYPE_CHECKING:
    from harness.kernel.network.proxy import Proxy
    from harness.kernel.repository import GitService

Isolation = Literal["bubblewrap", "landlock", "sandbox-exec", "wrapper", "none"]
BUILT_IN = ("bubblewrap", "landlock", "sandbox-exec")  # those that enforce our own rules

HostHandler: TypeAlias = Callable[[str, dict[str, Json]], Awaitable[Json]]
"""Answers a kernel's call, given its name and arguments. A `HarnessError` is raised in the cell.

Calls run concurrently. One is cancelled when the cell stops waiting for it or the kernel ends.
"""


class Refusal(HarnessError):
    """A host call failed. The cell sees the built-in exception named `kind`, else `HostError`."""

    def __init__(self, message: str, kind: str = "HostError") -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True)
class TemplateSpec:
    """One sandbox and the warm process in it. Of two rules for a path, the deeper one wins."""

    workspace: Path
    environ: Mapping[str, str]  # the client's; secrets are taken out before any process sees it
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    writable: tuple[Path, ...] = ()  # the workspace's repository; ignored under `readonly`
    protected: tuple[Path, ...] = ()  # read-only even inside a writable folder; may not exist yet
    hidden: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()  # besides the workspace, the system and toolchains
    secrets: frozenset[str] = frozenset()  # variables to withhold besides the usual ones
    python: str | None = None
    packages: Path | None = None  # the per-harness environment: `requirements` and `%pip install`
    keeps_added: bool = True  # if not, what `%pip` adds is this sandbox's alone
    requirements: tuple[str, ...] = ()
    hosts: tuple[str, ...] | None = None  # what its proxy lets through under `workspace`; None is no proxy
    checkout: Location | None = None  # the repository that cells change through the host
    git_service: Path | None = None  # the folder of a template's `GitService`
    loopback: Path | None = None  # that of another sandbox, to share
    proxy_port: int | None = None  # in that loopback
    hash_seed: int = 0
    # By place, the host's path that bubblewrap mounts there. Rules name the places, and others are read-only.
    stand_ins: Mapping[Path, Path] = field(default_factory=dict)
    kernels: bool = True  # if not, it only runs commands, and starts without the cost of IPython
    outputs: Outputs = field(default_factory=Outputs, compare=False)


class ContextFiles(msgspec.Struct, frozen=True):
    """Where `context` comes from: one text file, several by name, or a value that a kernel saved."""

    kind: Literal["text", "files", "value"]
    paths: dict[str, str]  # name -> a path that the sandbox can read


class KernelSetup(msgspec.Struct, frozen=True):
    folder: Path
    seed: int
    context: ContextFiles | None = None
    output_limit: int = 10_000  # characters of one cell's output that reach the model


class Bindings(msgspec.Struct, frozen=True):
    """The names that a harness compiles to."""

    skills: dict[str, tuple[str, str]] = msgspec.field(default_factory=dict)  # name -> (folder, description)
    agents: dict[str, str] = msgspec.field(default_factory=dict)  # name -> description
    mcp: tuple[str, ...] = ()


CellStatus = Literal["ok", "error", "timeout", "interrupted", "died"]


@dataclass(frozen=True)
class CellResult:
    """`output` is all that the cell showed, in order: streams, displays, its value, its traceback."""

    status: CellStatus
    output: str
    images: tuple[Image, ...] = ()
    finished: bool = False  # the cell called `finish(answer)`
    answer: Json = None
    skill_calls: tuple[tuple[str, str], ...] = ()


class Variable(msgspec.Struct, frozen=True):
    name: str
    type: str
    size: int  # bytes, roughly


class Carried(msgspec.Struct, frozen=True):
    """The variables that a snapshot or a restore carried over, and why it left the others."""

    names: tuple[str, ...] = ()
    lost: dict[str, str] = msgspec.field(default_factory=dict)


class CommandResult(msgspec.Struct, frozen=True):
    exit_code: int | None  # None after a timeout
    output: str


class Kernel(Protocol):
    @property
    def alive(self) -> bool: ...

    async def execute(self, code: str, seconds: float, excused: Callable[[], float] = float) -> CellResult:
        """Run a cell. Past `seconds` plus `excused()` it is interrupted, and killed if it goes on.

        `excused` gives the time so far that does not count, such as a wait for a child or a person.
        """

    async def printing(self) -> str:
        """The end of what the running cell has printed so far. It is not masked."""

    def interrupt(self) -> None:
        """Make a running `execute` return soon, as `interrupted`."""

    async def bind(self, bindings: Bindings) -> None: ...

    async def variables(self) -> list[Variable]: ...

    async def snapshot(self, path: Path) -> Carried:
        """Save the variables to `path`, atomically. The sandbox need not see that path."""

    async def restore(self, path: Path) -> Carried: ...

    async def close(self) -> None: ...


class Template(Protocol):
    outputs: Outputs  # its spec's, until a run takes over one that was started ahead of it

    @property
    def proxy(self) -> "Proxy | None": ...

    @property
    def git(self) -> "GitService | None": ...

    def beside(self, spec: TemplateSpec) -> TemplateSpec:
        """For a job that shares this sandbox's localhost, proxy and Git."""

    @property
    def isolation(self) -> Isolation: ...

    @property
    def warning(self) -> str | None:
        """Why there is no sandbox although the profile asks for one."""

    @property
    def scratch(self) -> Path:
        """The template's private folder. Its path can appear in output."""

    @property
    def alive(self) -> bool: ...

    async def kernel(self, setup: KernelSetup, host: HostHandler) -> Kernel: ...

    async def command(self, command: str, folder: Path, seconds: float) -> CommandResult:
        """Run a shell command inside the sandbox. Its output is capped like a cell's."""

    def share(self, path: Path) -> Path:
        """Give kernels a read-only view of a host file, and return where they find it."""

    def has(self, name: str) -> bool:
        """Whether a kernel has put anything of that name in its outbox."""

    def take(self, name: str, destination: Path) -> None:
        """Move out a regular file that a kernel put in its outbox. Never follows a link."""

    async def close(self) -> None:
        """End every process in the sandbox and remove the private folder."""
