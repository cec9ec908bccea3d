"""Asking a person, and waiting for the answer. No host call can give one."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from harness.base import home
from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.ids import new_id
from harness.base.settings import PROFILES, Profile
from harness.base.text import one_line
from harness.kernel.interface import Refusal
from harness.runtime.policies.checkpoints import Checkpoints
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, ApprovalKind, StatusChanged
from harness.trajectory.store import FLAG

_MOST_PENDING = 20  # for one run


@dataclass(frozen=True)
class Grant:
    """Leave to go from one profile to a wider one. An agent that was held tighter must ask for itself."""

    profile: Profile
    asked_from: Profile

    def covers(self, wanted: "Grant") -> bool:
        rank = PROFILES.index
        return rank(wanted.profile) <= rank(self.profile) and rank(wanted.asked_from) >= rank(self.asked_from)


class GrantsRecord(TypedDict):
    format: int
    harness: str
    project: str
    grants: list[Grant]


def standing(harness: Path, project: Path) -> list[Grant]:
    items = _record(harness, project).get("grants")
    return [
        Grant(item["profile"], item["asked_from"])
        for item in (items if isinstance(items, list) else ())
        if isinstance(item, dict) and item.get("profile") in PROFILES and item.get("asked_from") in PROFILES
    ]


def listed(harness: Path, project: Path) -> list[Grant]:
    """For a person, who should hear of a damaged record. To a run it only grants less."""
    found, path = standing(harness, project), _path(harness, project)
    items = _record(harness, project).get("grants")
    if path.exists() and not (isinstance(items, list) and len(items) == len(found)):
        raise UsageError(f"{path} is not a valid record of grants. Clear it: `harness approve --revoke`.")
    return found


def remember(harness: Path, project: Path, grant: Grant) -> None:
    if grant not in standing(harness, project):
        record = _record(harness, project)
        before = record["grants"] if isinstance(record.get("grants"), list) else []
        record |= GrantsRecord(format=1, harness=str(harness), project=str(project), grants=[*before, grant])
        write_whole(_path(harness, project), json.dumps(record, indent=2, default=vars).encode())


def revoke(harness: Path, project: Path) -> list[Grant]:
    revoked = standing(harness, project)
    _path(harness, project).unlink(missing_ok=True)
    return revoked


def _path(harness: Path, project: Path) -> Path:
    return home.folder("grants") / f"{home.key_of(harness)}-{home.key_of(project)}.json"


def _record(harness: Path, project: Path) -> dict[str, Json]:
    """A record that cannot be read grants nothing."""
    try:
        record = json.loads(_path(harness, project).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format") == 1 else {}


class SharedGrants:
    """What one family has been granted and is asking for, so that fifty children put one question."""

    def __init__(self) -> None:
        self.granted: set[Grant] = set()
        self.asking: dict[Grant, asyncio.Future[Refusal | None]] = {}


class Approvals(Policy):
    observes = (ApprovalAsked, ApprovalDecided, StatusChanged)

    def __init__(
        self, run: Run, setup: Setup, shared: SharedGrants, checkpoints: Checkpoints, *, standing_grants: bool
    ) -> None:
        self.run, self._setup, self._shared = run, setup, shared
        self._checkpoints, self._standing_grants = checkpoints, standing_grants
        self.pending: dict[str, ApprovalAsked] = {}
        self._decided: dict[str, ApprovalDecided] = {}
        self._wanted: dict[str, Grant] = {}
        self._awaited: set[str] = set()  # the others in `pending` lost their cell when a host died

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked):
            self.pending[event.id] = event
            if event.kind == "sandbox":
                self._wanted[event.id] = Grant(event.subject, self.run.state.terms.sandbox)  # type: ignore[arg-type]
        elif isinstance(event, ApprovalDecided):
            self.pending.pop(event.id, None)
            self._decided[event.id] = event
            if event.granted and event.id in self._wanted:
                self._shared.granted.add(self._wanted[event.id])
        elif isinstance(event, StatusChanged) and event.status == "stopped":
            self.pending.clear()

    async def ask(self, kind: ApprovalKind, subject: str, reason: str, instead: str) -> ApprovalDecided:
        """Returns if a person grants it. `instead` names the flag or setting that would have allowed it."""
        run = self.run
        if kind in ("command", "tool") and run.redactor.mask(subject) != subject:
            # The log may not hold it, and a person may not be asked to approve what a mask would hide.
            raise Refusal("The request holds a secret. Name its file or variable instead.", "ValueError")
        same = (each for each in self._orphans() if (each.kind, each.subject) == (kind, subject))
        nobody = run.root.state.terms.approvals == "deny"
        asked = next(same, None) or self._put(kind, subject, reason)
        self._awaited.add(asked.id)
        try:
            if nobody:
                self.decide(asked.id, False, note=_nobody_there(instead))
            else:
                with run.waiting(f"for approval {asked.id}"):
                    await self._checkpoints.look()  # What changes between these is the person's work.
                    await run.until(lambda: asked.id not in self.pending)
                    await self._checkpoints.look()
        finally:
            self._withdraw(asked.id)
            self._awaited.discard(asked.id)
        if not (decision := self._decided[asked.id]).granted:
            raise Refusal(f"Denied. {decision.note}".strip(), "PermissionError")
        return decision

    async def allow_profile(self, profile: Profile, reason: str) -> None:
        """Returns if a person grants it now, or has granted it to this family or for always."""
        run, shared = self.run, self._shared
        if profile == "off" and self._setup.config.sandbox.required:
            raise Refusal("Denied. sandbox.required is set, so `off` cannot be had.", "PermissionError")
        wanted = Grant(profile, run.state.terms.sandbox)
        while not any(grant.covers(wanted) for grant in (*shared.granted, *self._standing())):
            if wanted in shared.asking:
                with run.waiting(f"for approval of the {profile} sandbox"):
                    if refusal := await asyncio.shield(shared.asking[wanted]):
                        raise Refusal(str(refusal), refusal.kind)
                continue
            shared.asking[wanted], refusal = asyncio.get_running_loop().create_future(), None
            try:
                await self.ask("sandbox", profile, reason, f"--sandbox {profile}")
                return
            except Refusal as error:
                refusal = error
                raise
            finally:
                shared.asking.pop(wanted).set_result(refusal)

    def decide(self, approval: str, granted: bool, always: bool = False, note: str = "") -> None:
        run = self.run
        if approval not in self.pending:
            raise UsageError(f"{approval} is not waiting for an answer. `harness approve` lists what is.")
        if always and not (granted and approval in self._wanted):
            raise UsageError("Only a sandbox can be granted for always. A command is approved each time.")
        if always:
            remember(self._setup.repository.folder, self._setup.project.root, self._wanted[approval])
        late = approval not in self._awaited
        decided = ApprovalDecided(id=approval, granted=granted, always=always, note=note, late=late)
        run.record(decided, durable=True)
        if not self.pending:
            (run.folder / FLAG).unlink(missing_ok=True)
        run.changed()

    async def started(self) -> None:
        run = self.run
        for asked in self._orphans():
            if run.root.state.terms.approvals == "deny":
                self.decide(asked.id, False, note=_nobody_there("a person"))
                continue
            (run.folder / FLAG).touch(0o600)
            run.remark(f"Still waiting for `harness approve {asked.id}`.")
            text = f"Your request for `{one_line(asked.subject, 200)}` still waits for a person."
            run.tell(f"{text} Its outcome will come as a message.", "approval", key=f"waiting:{asked.id}")

    async def accepts(self, answer: Json) -> bool:
        if orphans := self._orphans():
            with self.run.waiting(f"for approval {orphans[0].id}"):
                await self.run.until(lambda: self.run.has_mail or self._orphans() != orphans)
        return True  # `Requests` is next, and has the outcome read.

    async def ending(self, ending: Ending) -> None:
        for approval in list(self.pending if ending.status == "stopped" else self._awaited):
            self._withdraw(approval)

    def _put(self, kind: ApprovalKind, subject: str, reason: str) -> ApprovalAsked:
        if not self.run.active:
            raise Refusal("This run has ended, so it can ask for nothing.")
        if len(self.pending) >= _MOST_PENDING:
            raise Refusal(f"{_MOST_PENDING} of your requests are waiting for a person. Wait for those.")
        (self.run.folder / FLAG).touch(0o600)
        asked = ApprovalAsked(id=new_id("a"), kind=kind, subject=subject, reason=reason)
        return self.run.record(asked, durable=True)

    def _withdraw(self, approval: str) -> None:
        if approval in self.pending:
            self.decide(approval, False, note="It was withdrawn, since the agent stopped waiting.")

    def _orphans(self) -> list[ApprovalAsked]:
        return [asked for asked in self.pending.values() if asked.id not in self._awaited]

    def _standing(self) -> list[Grant]:
        return (
            standing(self._setup.repository.folder, self._setup.project.root) if self._standing_grants else []
        )


def _nobody_there(instead: str) -> str:
    return f"Nobody is there to ask. It needs {instead}, or --approvals wait."
