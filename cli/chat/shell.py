"""`!command`: the person's own shell command, whose output the agent sees with the next message."""

import contextlib
import os
import re
import select
import signal
import subprocess
from typing import TYPE_CHECKING

from harness.cli.chat import blocks
from harness.cli.chat.paint import Gutter, plain
from harness.errors import UsageError
from harness.runtime.secrets import redactor_for
from harness.text import clip

if TYPE_CHECKING:
    from harness.cli.chat.conversation import Chat

_KEPT = 200_000  # bytes at each end
_FOR_THE_MODEL, _ROWS = 8_000, 30
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^[^\n]*\r(?!\n|\Z)", re.MULTILINE)  # colours, progress bars


def run_for(chat: "Chat", command: str) -> None:
    if not command:
        raise UsageError("Put a shell command after the `!`, such as `!git status`.")
    process = subprocess.Popen(
        [os.environ.get("SHELL") or "/bin/sh", "-c", command],
        cwd=chat.link.workspace,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # With no terminal, it cannot prompt over the chat.
    )
    with chat.doing("Running your command"), process:
        try:
            text = _ESCAPES.sub("", _read(chat, process).decode(errors="replace")).rstrip()
        finally:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    ending = "[interrupted]" if chat.cancelled.is_set() else f"[exit {process.returncode}]"
    text = f"{text}\n{ending}".strip("\n") if process.returncode else text or "[no output]"
    shown = blocks.folded(text, _ROWS if chat.screen.live else None)
    chat.screen.show(Gutter(plain(shown), "  └ ", "    "), close=True)
    if shown != blocks.folded(text, None):
        chat.transcript.unfolded = Gutter(plain(text), "  └ ", "    ")
    mask = redactor_for(chat.compiled.config, chat.link.workspace, os.environ).mask
    chat.asides.append(f"The user ran `{command}` in their own shell:\n{clip(mask(text), _FOR_THE_MODEL)}")


def _read(chat: "Chat", process: "subprocess.Popen[bytes]") -> bytes:
    """It ends with the shell, though something that the shell left running still holds the pipe."""
    assert process.stdout
    data, pipe = bytearray(), process.stdout.fileno()
    while not (chat.cancelled.is_set() or chat.leaving):
        ended = process.poll() is not None
        if select.select([pipe], [], [], 0 if ended else 0.05)[0] and (chunk := os.read(pipe, 1 << 16)):
            data += chunk
            if len(data) > 2 * _KEPT:
                data[_KEPT:-_KEPT] = "\n[… more left out …]\n".encode()
        elif ended:
            break
        else:
            chat.cancelled.wait(0.005)
    return bytes(data)
