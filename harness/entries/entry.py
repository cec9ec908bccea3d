"""An entry, and a whole harness once it is compiled."""

from dataclasses import dataclass, field
from typing import Literal

from harness.base.conversation import Json
from harness.base.layer import Layer, LayerTree, Trees
from harness.base.run_settings import Kind, Profile
from harness.base.settings import Config
from harness.entries.names import GUIDES, place_of


@dataclass(frozen=True)
class Problem:
    path: str  # from the harness's folder
    line: int | None
    cause: str
    fix: str
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return f"{self.path}{f', line {self.line}' if self.line else ''}: {self.cause} {self.fix}".strip()


@dataclass(frozen=True)
class Entry:
    kind: Kind
    name: str
    description: str
    body: str
    path: str  # of its Markdown or YAML file, from the harness's folder
    oid: str  # of that file's blob; for a skill, of its folder's tree
    locked: bool = False
    repos: tuple[str, ...] = ()
    # prompt
    agents: tuple[str, ...] = ()
    globs: tuple[str, ...] = ()
    command: bool = False  # used as `/name`, and not a standing note
    # agent; None leaves the choice to whoever starts it
    model: str | None = None
    skills: tuple[str, ...] | None = None
    mcp: tuple[str, ...] | None = None
    sandbox: Profile | None = None
    limits: dict[str, float] = field(default_factory=dict)
    output: Json = None
    # skill: the signatures of skill.py's public functions, read without running it
    functions: tuple[str, ...] = ()
    code: bool = False  # its folder holds something that can be run
    # memory
    tags: tuple[str, ...] = ()
    pinned: bool = False
    expires: str | None = None  # an ISO date
    front_matter: dict[str, Json] = field(default_factory=dict)  # every key, unknown ones too
    layer: Layer | None = None  # set when layers are joined

    @property
    def in_place(self) -> bool:
        return bool(place_of(self.path))

    @property
    def guide(self) -> bool:
        """It is an entry so that it can be edited and gated. A prompt has it from `guides`."""
        return place_of(self.path) in GUIDES


@dataclass(frozen=True)
class Compiled:
    """A pure function of `tree`, which holds the configuration and the entries, and no evals or runs."""

    tree: str
    config: Config
    entries: tuple[Entry, ...]
    problems: tuple[Problem, ...]
    stated: tuple[str, ...] = ()  # the settings that harness.yaml gives, such as `limits.cost`
    layers: tuple[LayerTree, ...] = ()  # if it joins layers: all of them, that of `tree` first

    @property
    def trees(self) -> Trees:
        return Trees(self.tree, self.layers)

    @property
    def key(self) -> str:
        """For caches of what is made from its entries."""
        return "-".join([self.tree, *(each.tree[:16] for each in self.layers[1:])])

    def find(self, kind: Kind, name: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.name == name and entry.kind == kind), None)
