"""Running one command outside the sandbox, once a person has approved it."""

import asyncio
import os
import shutil
import signal
from contextlib import ExitStack, suppress

from harness.injected.capture import SPILL_LIMIT, WINDOW, clean
from harness.kernel.environment import UNATTENDED, without_secrets
from harness.kernel.interface import CommandResult, TemplateSpec
from harness.kernel.output import Printed

_SHOWN = 10_000  # characters
# Runs its arguments beside a watcher, which kills their process group when its input ends: the host has died.
_TETHER = 'exec 3<&0 </dev/null; ({ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 &); exec "$@" 3<&-'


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
