"""`request_approval` and `request_sandbox`: carrying out what a person has granted, exactly once."""

import asyncio
import os
import shutil
import signal
from contextlib import ExitStack, suppress
from typing import cast

from msgspec import structs

from harness.base import programs
from harness.base.conversation import Json
from harness.base.run_settings import PROFILES, Profile
from harness.base.text import clip, one_line
from harness.injected.capture import SPILL_LIMIT, WINDOW, clean
from harness.kernel.environment import UNATTENDED, without_secrets
from harness.kernel.interface import CommandResult, Refusal, TemplateSpec
from harness.kernel.output import Printed
from harness.runtime.grants import denied_by, plain_words
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policies.checkpoints import Checkpoints
from harness.runtime.policies.hosts import Hosts
from harness.runtime.policy import Policy, host_call
from harness.runtime.run import Run
from harness.runtime.sandboxes import Sandboxes
from harness.runtime.terms import is_wider
from harness.trajectory.event import Event
from harness.trajectory.events import (
    ApprovalAsked,
    ApprovalDecided,
    ApprovedCommandEnded,
    ApprovedCommandStarted,
    Message,
    RunResumed,
)

_SHOWN = 10_000  # characters
# Runs its arguments beside a watcher, which kills their process group when its input ends: the host has died.
_TETHER = 'exec 3<&0 </dev/null; ({ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 &); exec "$@" 3<&-'
_LONGEST = 4000  # characters of a command: a person must be able to read it all
_OUTCOMES = {
    "timeout": "passed its time limit and was killed",
    "interrupted": "was interrupted and killed",
    "unknown": "was running when the runner stopped, so its outcome is unknown. It was not repeated",
}


class _Output:
    def __init__(self, pipe: int) -> None:
        self._pipe, self._start, self._tail, self._total = pipe, bytearray(), bytearray(), 0

    def read(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._pipe, 2**20)
            self._start += data[: SPILL_LIMIT - len(self._start)]
            self._tail = (self._tail + data)[-WINDOW:]
            self._total += len(data)

    def printed(self) -> Printed:
        if self._total <= SPILL_LIMIT:
            return Printed(self._total, clean(self._start))
        return Printed(self._total, "", clean(self._tail), bytes(self._start))


async def run_outside(spec: TemplateSpec, command: str, seconds: float) -> CommandResult:
    """It has the person's files and SSH agent, but no secret variable. What it leaves running is killed."""
    agent = {name: value for name, value in spec.environ.items() if name == "SSH_AUTH_SOCK"}
    loop = asyncio.get_running_loop()
    with ExitStack() as opened:
        # Our copy of the writing end stays open, so the pipe never reads as ended.
        reading, writing = os.pipe()
        opened.callback(os.close, reading)
        opened.callback(os.close, writing)
        os.set_blocking(reading, False)
        output = _Output(reading)
        loop.add_reader(reading, output.read)
        opened.callback(loop.remove_reader, reading)
        tether, held = os.pipe()
        opened.callback(os.close, tether)
        opened.callback(os.close, held)
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _TETHER, "sh"),
            *(shutil.which("bash", path=os.defpath) or "/bin/sh", "-c", command),
            env=without_secrets(spec) | UNATTENDED | agent,
            cwd=spec.workspace,
            stdin=tether,
            stdout=writing,
            stderr=writing,
            start_new_session=True,
        )
        try:
            code = await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            code = None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        output.read()
        text = await spec.outputs.text(output.printed(), _SHOWN)
        return CommandResult(128 - code if code and code < 0 else code, text)


class Requests(Policy):
    observes = (ApprovalAsked, ApprovalDecided, ApprovedCommandStarted, ApprovedCommandEnded, Message)

    def __init__(
        self, run: Run, sandboxes: Sandboxes, approvals: Approvals, checkpoints: Checkpoints, hosts: Hosts
    ) -> None:
        self._hosts = hosts
        self.run, self._sandboxes, self._approvals, self._checkpoints = run, sandboxes, approvals, checkpoints
        self._asked: dict[str, ApprovalAsked] = {}
        self._late: dict[str, ApprovalDecided] = {}  # which the model has not been told
        self._begun: set[str] = set()
        self._ended: dict[str, ApprovedCommandEnded] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked):
            self._asked[event.id] = event
        elif isinstance(event, ApprovalDecided) and event.late:
            self._late[event.id] = event
        elif isinstance(event, ApprovedCommandStarted):
            self._begun.add(event.id)
        elif isinstance(event, ApprovedCommandEnded):
            self._ended[event.id] = event
        elif isinstance(event, Message) and event.key:
            self._late.pop(event.key, None)

    @host_call("request_approval")
    async def approval(self, command: str, reason: str) -> dict[str, Json]:
        if not command.strip() or len(command) > _LONGEST or "\0" in command:
            raise Refusal(f"A command has 1 to {_LONGEST:,} characters, and no NUL.", "ValueError")
        spec = self._sandboxes.spec(self.run.state)
        if prefix := denied_by(command, spec.sandbox.deny):
            raise Refusal(f"Denied. sandbox.deny in harness.yaml rules out `{prefix}`.", "PermissionError")
        decision = await self._approvals.allow_command(command, _stated(reason), _is_plain(command, spec))
        ended = await self._carry_out(decision.id, command)
        note = "" if ended.status == "exited" else f"\n[It {_OUTCOMES[ended.status]}.]"
        return {"exit_code": ended.exit_code, "output": ended.output + note}

    @host_call("request_sandbox")
    async def sandbox(self, profile: str, reason: str) -> str:
        if profile not in PROFILES:
            return await self._hosts.request(profile, _stated(reason))
        if not is_wider(profile, than=self.run.state.terms.sandbox):
            return f"You already have the {self.run.state.terms.sandbox} sandbox."
        await self._approvals.allow_profile(profile, _stated(reason))
        at_once = await self._hosts.open_to_all() and profile == "network"
        self.run.tell(self._widen(profile), "sandbox")
        return "Granted." if at_once else "Granted, from your next cell."

    async def opened(self) -> None:
        for approval in self._begun - self._ended.keys():
            self.run.record(ApprovedCommandEnded(id=approval, status="unknown"), durable=True)
            self.run.tell(self._outcome(approval), "approval", key=approval)

    async def before_turn(self) -> None:
        for decision in list(self._late.values()):
            asked = self._asked[decision.id]
            if not decision.granted:
                text = f"Your request for `{one_line(asked.subject, 200)}` was denied. {decision.note}"
            elif asked.kind == "sandbox":
                text = self._widen(cast(Profile, asked.subject))
            elif asked.kind == "command":
                if asked.id not in self._begun:
                    await self._carry_out(asked.id, asked.subject)
                text = self._outcome(asked.id)
            else:
                text = f"`{one_line(asked.subject, 200)}` was approved, but its cell was lost. Call it again."
            self.run.tell(text.strip(), "approval", "steer", key=asked.id)

    async def accepts(self, answer: Json) -> bool:
        await self.before_turn()
        return True

    async def _carry_out(self, approval: str, command: str) -> ApprovedCommandEnded:
        run = self.run
        spec = self._sandboxes.spec(run.state)
        run.record(ApprovedCommandStarted(id=approval), durable=True)
        try:
            with run.excused():
                async with self._checkpoints.acting():
                    done = await run_outside(spec, command, run.state.terms.limits.cell_seconds)
        except asyncio.CancelledError:
            run.record(ApprovedCommandEnded(id=approval, status="interrupted"), durable=True)
            raise
        except OSError as error:
            ended = ApprovedCommandEnded(id=approval, status="exited", exit_code=127, output=str(error))
        else:
            ended = ApprovedCommandEnded(
                id=approval,
                status="timeout" if done.exit_code is None else "exited",
                exit_code=done.exit_code,
                output=done.output,
            )
        return run.record(ended, durable=True)

    def _outcome(self, approval: str) -> str:
        ended, command = self._ended[approval], one_line(self._asked[approval].subject, 200)
        how = _OUTCOMES.get(ended.status) or f"exited with code {ended.exit_code}"
        return f"The approved command `{command}` {how}.\n{ended.output}".strip()

    def _widen(self, profile: Profile) -> str:
        run = self.run
        if is_wider(profile, than=run.state.terms.sandbox):
            terms = structs.replace(run.state.terms, sandbox=profile)
            run.record(RunResumed(model=run.state.model, terms=terms), durable=True)
            self._sandboxes.warm(run.state)
        return (
            f"From your next cell the sandbox is `{run.state.terms.sandbox}`. Your variables move with you; "
            "files in /tmp, and servers that cells or jobs started, do not."
        )


def _is_plain(command: str, spec: TemplateSpec) -> bool:
    """Whether it does the same tomorrow, whatever cells write meanwhile."""
    words = plain_words(command)
    if not words or "=" in words[0]:
        return False
    try:
        programs.require("It", words, spec.workspace, spec.environ, spec.writable, spec.protected)
    except programs.Rewritable:
        return False
    return True


def _stated(reason: str) -> str:
    if not reason.strip():
        raise Refusal("Give a reason: the person decides by it.", "ValueError")
    return clip(reason, 1000)
