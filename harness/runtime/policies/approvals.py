"""Asking a person, and waiting for the answer. No host call can give one."""

import asyncio

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.hosts import Host, read_host
from harness.base.ids import new_id
from harness.base.run_settings import Profile
from harness.base.text import one_line
from harness.kernel.interface import Refusal
from harness.runtime.grants import (
    AnyGrant,
    CommandGrant,
    Grant,
    HostGrant,
    is_covered,
    path_for,
    remember,
    stored_at,
)
from harness.runtime.policies.checkpoints import Checkpoints
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, ApprovalKind, StatusChanged
from harness.trajectory.store import FLAG

_MOST_PENDING = 20  # for one run


class SharedGrants:
    """What one family has been granted and is asking for, so that fifty children put one question."""

    def __init__(self) -> None:
        self.granted: set[AnyGrant] = set()
        self.denied: set[AnyGrant] = set()
        self.asking: dict[AnyGrant, asyncio.Future[Refusal | None]] = {}


class Approvals(Policy):
    observes = (ApprovalAsked, ApprovalDecided, StatusChanged)

    def __init__(
        self, run: Run, setup: Setup, shared: SharedGrants, checkpoints: Checkpoints, *, standing_grants: bool
    ) -> None:
        self.run, self._setup, self._shared = run, setup, shared
        self._checkpoints = checkpoints
        self._stored = path_for(setup.repository.folder, setup.project.root) if standing_grants else None
        self.pending: dict[str, ApprovalAsked] = {}
        self._decided: dict[str, ApprovalDecided] = {}
        self._wanted: dict[str, AnyGrant] = {}
        self._awaited: set[str] = set()  # the others in `pending` lost their cell when a host died

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked):
            self.pending[event.id] = event
            if event.kind == "sandbox":
                self._wanted[event.id] = Grant(event.subject, self.run.state.terms.sandbox)  # type: ignore[arg-type]
            elif event.kind == "host":
                self._wanted[event.id] = HostGrant(event.subject)
        elif isinstance(event, ApprovalDecided):
            self.pending.pop(event.id, None)
            self._decided[event.id] = event
            if event.granted and event.id in self._wanted:
                self._shared.granted.add(self._wanted[event.id])
        elif isinstance(event, StatusChanged) and event.status == "stopped":
            self.pending.clear()

    async def ask(
        self,
        kind: ApprovalKind,
        subject: str,
        reason: str,
        instead: str,
        lasting: bool = False,
        granted: bool = False,
    ) -> ApprovalDecided:
        """Returns if a person grants it. `instead` names the flag or setting that would have allowed it.

        One that is `lasting` can be granted for always. One that is `granted` already is only logged.
        """
        run = self.run
        if kind in ("command", "tool", "host") and run.redactor.mask(subject) != subject:
            # The log may not hold it, and a person may not be asked to approve what a mask would hide.
            raise Refusal("The request holds a secret. Name its file or variable instead.", "ValueError")
        same = (each for each in self._orphans() if (each.kind, each.subject) == (kind, subject))
        nobody = run.root.state.terms.approvals == "deny"
        asked = next(same, None) or self._put(kind, subject, reason, lasting)
        self._awaited.add(asked.id)
        try:
            if granted:
                self.decide(asked.id, True, note="A standing grant covers it.")
            elif nobody:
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
        if profile == "off" and self._setup.config.sandbox.required:
            raise Refusal("Denied. sandbox.required is set, so `off` cannot be had.", "PermissionError")
        wanted = Grant(profile, self.run.state.terms.sandbox)
        await self._allow(wanted, "sandbox", profile, reason, f"--sandbox {profile}")

    async def allow_host(self, host: Host, reason: str) -> None:
        await self._allow(HostGrant(str(host)), "host", str(host), reason, f"{host} in sandbox.hosts")

    async def allow_command(self, command: str, reason: str, lasting: bool) -> ApprovalDecided:
        """Unless it is `lasting`, no standing grant covers it and none can be made of it."""
        granted = lasting and is_covered(CommandGrant(command), self._standing())
        return await self.ask("command", command, reason, "--sandbox off", lasting, granted)

    def granted_hosts(self) -> list[Host]:
        grants = (*self._shared.granted, *self._standing())
        return [read_host(grant.host) for grant in grants if isinstance(grant, HostGrant)]

    def was_denied(self, host: Host) -> bool:
        return HostGrant(str(host)) in self._shared.denied

    async def _allow(
        self, wanted: AnyGrant, kind: ApprovalKind, subject: str, reason: str, instead: str
    ) -> None:
        run, shared = self.run, self._shared
        while not is_covered(wanted, (*shared.granted, *self._standing())):
            if wanted in shared.asking:
                with run.waiting(f"for approval of the {kind} {subject}"):
                    if refusal := await asyncio.shield(shared.asking[wanted]):
                        raise Refusal(str(refusal), refusal.kind)
                continue
            shared.asking[wanted], refusal = asyncio.get_running_loop().create_future(), None
            try:
                await self.ask(kind, subject, reason, instead, lasting=True)
                return
            except Refusal as error:
                refusal = error
                shared.denied.add(wanted)
                raise
            finally:
                shared.asking.pop(wanted).set_result(refusal)

    def decide(
        self, approval: str, granted: bool, always: bool = False, note: str = "", prefix: str = ""
    ) -> None:
        """For a command, `prefix` is the part of it that is granted for always, if that is not the whole."""
        run = self.run
        if approval not in self.pending:
            raise UsageError(f"{approval} is not waiting for an answer. `harness approve` lists what is.")
        if always:
            grant = self._lasting(self.pending[approval], granted, prefix)
            remember(self._setup.repository.folder, self._setup.project.root, grant)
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

    def _put(self, kind: ApprovalKind, subject: str, reason: str, lasting: bool) -> ApprovalAsked:
        if not self.run.active:
            raise Refusal("This run has ended, so it can ask for nothing.")
        if len(self.pending) >= _MOST_PENDING:
            raise Refusal(f"{_MOST_PENDING} of your requests are waiting for a person. Wait for those.")
        (self.run.folder / FLAG).touch(0o600)
        asked = ApprovalAsked(id=new_id("a"), kind=kind, subject=subject, reason=reason, lasting=lasting)
        return self.run.record(asked, durable=True)

    def _lasting(self, asked: ApprovalAsked, granted: bool, prefix: str) -> AnyGrant:
        if granted and not prefix and asked.id in self._wanted:
            return self._wanted[asked.id]
        if not (granted and asked.kind == "command" and asked.lasting):
            raise UsageError(
                "Only a sandbox, a host or a plain command can be granted for always, and only a command "
                "by a prefix. A plain command has no pipe, variable or pattern, and runs no code that cells "
                "can write."
            )
        if not (grant := CommandGrant(prefix or asked.subject.strip())).covers(CommandGrant(asked.subject)):
            raise UsageError(f"The command does not start with the words `{one_line(prefix, 200)}`.")
        return grant

    def _withdraw(self, approval: str) -> None:
        if approval in self.pending:
            self.decide(approval, False, note="It was withdrawn, since the agent stopped waiting.")

    def _orphans(self) -> list[ApprovalAsked]:
        return [asked for asked in self.pending.values() if asked.id not in self._awaited]

    def _standing(self) -> list[AnyGrant]:
        return stored_at(self._stored) if self._stored else []


def _nobody_there(instead: str) -> str:
    return f"Nobody is there to ask. It needs {instead}, or --approvals wait."
