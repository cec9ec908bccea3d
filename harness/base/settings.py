"""What `harness.yaml` says, as values. `entries.config` reads it, and its schema is made from this file."""

from typing import Literal

import msgspec

from harness.base.run_settings import Kind, Limits, McpServer, ModelSettings, Profile

Adoption = Literal["review", "pr", "gated", "auto"]


class SandboxSettings(msgspec.Struct, frozen=True):
    profile: Profile = "workspace"
    required: bool = False
    hosts: tuple[str, ...] = ()  # names, `*.name`, `name:port`, and the presets `python` and `node`
    deny: tuple[str, ...] = ()  # the first words of commands that are never approved
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    wrapper: tuple[str, ...] = ()
    git: Literal["readonly", "writable"] = "readonly"
    memory: float | None = None  # gigabytes for a kernel, a check or a job; else most of what is free
    processes: int = 1024


class KernelSettings(msgspec.Struct, frozen=True):
    python: str | None = None


class PromptSettings(msgspec.Struct, frozen=True):
    """Token budgets: `budget` for notes, indexes and pinned memories; `recall` for the task's memories."""

    budget: int = 8000
    recall: int = 1500
    semantic: bool | None = None


class GateSettings(msgspec.Struct, frozen=True):
    require: dict[Kind, Literal["static", "replay", "live"]] = msgspec.field(default_factory=dict)
    cost: float | None = None
    repeats: int = 3
    with_: str | None = None  # the other agent that makes the attempts


class RefineSettings(msgspec.Struct, frozen=True):
    auto: tuple[Literal["failed-check", "compaction"], ...] = ()
    every_turns: int | None = None
    added: bool = False  # whether self-edits may change entries that `harness add` brought in


class Hook(msgspec.Struct, frozen=True):
    command: str  # the changed files are in "$@"
    files: tuple[str, ...] = ()  # globs; with none, any file


class HookSettings(msgspec.Struct, frozen=True):
    after_change: tuple[Hook, ...] = ()  # after a turn that changed files
    before_finish: tuple[str, ...] = ()  # commands that must pass


class ScheduleSettings(msgspec.Struct, frozen=True):
    cron: str
    prompt: str
    timezone: str | None = None
    agent: str | None = None
    workspace: str | None = None


class Notify(msgspec.Struct, frozen=True):
    command: str | None = None
    webhook: str | None = None
    webhook_env: str | None = None
    format: Literal["json", "slack"] = "json"
    when: tuple[Literal["done", "failed", "blocked", "limit", "approval"], ...] = (
        "done",
        "failed",
        "blocked",
        "limit",
        "approval",
    )


class SlackSettings(msgspec.Struct, frozen=True):
    people: tuple[str, ...] = ()  # the ids of the members who may start runs, approve and accept


class Config(msgspec.Struct, frozen=True):
    format: int = 1
    model: str | None = None  # a litellm name, `local`, or a key of `models`
    models: dict[str, ModelSettings] = msgspec.field(default_factory=dict)  # by short name
    # the model for each job other than the task itself
    roles: dict[Literal["refine", "compact", "llm", "judge"], str] = msgspec.field(default_factory=dict)
    limits: Limits = Limits()
    sandbox: SandboxSettings = SandboxSettings()  # what code may reach
    adopt: dict[Kind, Adoption] = msgspec.field(default_factory=dict)  # a kind that is not named is `review`
    rules: tuple[str, ...] = ()  # shown to every agent; self-edits are judged against them
    evidence: Literal["excerpt", "hash-only"] = "excerpt"  # whether evidence holds the cited events
    sign: bool = False  # whether the commits of self-edits are signed
    share_use: bool = False  # whether `sync` exchanges counts of how entries are used
    requirements: tuple[str, ...] = ()  # packages for the kernel
    kernel: KernelSettings = KernelSettings()  # the Python that kernels run
    prompt: PromptSettings = PromptSettings()
    gate: GateSettings = msgspec.field(default_factory=GateSettings)
    refine: RefineSettings = RefineSettings()  # when to refine without being asked
    hooks: HookSettings = HookSettings()  # commands that run in the sandbox, whose output the model reads
    mcp: dict[str, McpServer] = msgspec.field(default_factory=dict)  # by name
    schedules: dict[str, ScheduleSettings] = msgspec.field(default_factory=dict)
    notify: tuple[Notify, ...] = ()  # where to say that a run ended or needs approval
    slack: SlackSettings = SlackSettings()  # for `harness slack`

    @property
    def key_variables(self) -> frozenset[str]:
        """The variables that this harness names as holding secrets."""
        names = [model.api_key_env for model in self.models.values()]
        names += [target.webhook_env for target in self.notify]
        return frozenset(name for name in names if name)
