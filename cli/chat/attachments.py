"""What goes along with a message: the files that it names, and the output of the person's own `!command`."""

import base64
import contextlib
import os
import re
import select
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.conversation import Image
from harness.base.errors import UsageError
from harness.base.text import clip, count
from harness.cli.chat.blocks import Gutter, plain
from harness.cli.lines import folded
from harness.entries.documents import Unreadable, decode
from harness.runtime.secrets import redactor_for

if TYPE_CHECKING:
    from harness.cli.chat.conversation import Chat

_MOST_IMAGE, _MOST_TEXT, _MOST_FILES = 5_000_000, 32_000, 20  # bytes, bytes, files
_NAMED = re.compile(r"""(?<![^\s(])(@?)(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))""")
_IMAGES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_KEPT = 200_000  # bytes at each end
_FOR_THE_MODEL, _ROWS = 8_000, 30
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^[^\n]*\r(?!\n|\Z)", re.MULTILINE)  # colours, progress bars


@dataclass(frozen=True)
class Attached:
    images: tuple[Image, ...]
    asides: tuple[str, ...]  # for the model
    labels: tuple[str, ...]  # for the person


def named_in(text: str, workspace: Path) -> Attached:
    """A name that is no file stays as it was typed: it may be a decorator or a person."""
    images, asides, labels = [], [], []
    files = _files(text, workspace)
    if len(files) > _MOST_FILES:
        raise UsageError(f"A message attaches at most {_MOST_FILES} files, so nothing was sent. Name fewer.")
    for name, path in files.items():
        with path.open("rb") as file:
            data = file.read(_MOST_IMAGE + 1)
        if path.suffix.lower() in _SUFFIXES:
            images.append(_image(name, data))
            labels.append(f"Attached the image {name}")
        elif len(data) > _MOST_TEXT:
            labels.append(f"{name} is over {_MOST_TEXT // 1000} kB, so the agent gets only its name")
        else:
            try:
                content = re.sub(r"\r\n?", "\n", decode(data))
            except Unreadable:
                labels.append(f"{name} is not UTF-8 text, so the agent gets only its name, and can read it")
                continue
            asides.append(f"The user attached the file {name}:\n{content}")
            labels.append(f"Attached {name} ({count(len(content.splitlines()), 'line')})")
    return Attached(tuple(images), tuple(asides), tuple(labels))


def _files(text: str, workspace: Path) -> dict[str, Path]:
    found = {}
    for at, double, single, bare in _NAMED.findall(text):
        typed = double or single or bare.replace("\\ ", " ")
        if not at and not (typed.startswith(("/", "~")) and typed.lower().endswith(_SUFFIXES)):
            continue
        # Punctuation may follow a name with no space, and so may a Korean particle.
        for name in (typed, re.sub(r"(?<=[A-Za-z0-9])[가-힣]*[.,;:!?)]*\Z", "", typed[:1000])):
            if os.path.isfile(path := workspace / os.path.expanduser(name)):  # noqa: PTH111, PTH113 (never raise)
                found[name] = path
                break
    return found


def _image(name: str, data: bytes) -> Image:
    if len(data) > _MOST_IMAGE:
        raise UsageError(f"{name} is over {_MOST_IMAGE // 10**6} MB, so nothing was sent. Scale it down.")
    if not (kind := next((kind for mark, kind in _IMAGES.items() if data.startswith(mark)), None)):
        raise UsageError(f"{name} holds no PNG, JPEG, GIF or WebP image, so nothing was sent.")
    return Image(f"image/{kind}", base64.b64encode(data).decode())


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
    shown = folded(text, _ROWS if chat.screen.live else None)
    chat.screen.show(Gutter(plain(shown), "  └ ", "    "), close=True)
    if shown != folded(text, None):
        chat.transcript.folds.append(Gutter(plain(text), "  └ ", "    "))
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
