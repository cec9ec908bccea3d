"""A case, once it is read. Its files are named by Git object ids, so it means the same anywhere."""

from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "holdout"]
CheckKind = Literal["equals", "contains", "matches", "command", "judge", "score"]


@dataclass(frozen=True)
class Check:
    kind: CheckKind
    value: str
    at_least: float | None = None  # the score that passes; without it any number does


@dataclass(frozen=True)
class File:
    """A file or a folder under `evals/`."""

    name: str
    mode: str
    oid: str

    @property
    def is_folder(self) -> bool:
        return self.mode == "040000"


@dataclass(frozen=True)
class Checkout:
    repo: str
    commit: str


@dataclass(frozen=True)
class CaseLimits:
    cost: float | None = None
    tokens: int | None = None
    turns: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Case:
    name: str  # its path under evals/, without the ending
    path: str  # from the harness's folder
    task: str
    checks: tuple[Check, ...]
    split: Split = "train"
    fixture: str | None = None  # the tree that the workspace starts as
    checkout: Checkout | None = None
    setup: tuple[str, ...] = ()
    context: tuple[File, ...] = ()
    hidden: tuple[File, ...] = ()
    agent: str | None = None
    project: str | None = None  # what an entry's `repos` is matched with
    limits: CaseLimits = CaseLimits()
    recording: str | None = None  # from the harness's folder
    git: bool = False  # the workspace starts as a repository with one commit

    @property
    def digest(self) -> str:
        """Changes with anything that could change a result, and not with comments or layout."""
        import hashlib

        import msgspec

        facts = msgspec.to_builtins(self)
        if not self.git:  # Results on disk were saved under digests without this key.
            del facts["git"]
        return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:32]

    @property
    def scored(self) -> bool:
        return any(check.kind == "score" for check in self.checks)
