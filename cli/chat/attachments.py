"""The files that a message names: `@path`, or an image that was dropped on the terminal."""

import base64
import codecs
import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness.conversation import Image
from harness.errors import UsageError
from harness.text import count

_MOST_IMAGE, _MOST_TEXT, _MOST_FILES = 5_000_000, 32_000, 20  # bytes, bytes, files
_NAMED = re.compile(r"""(?<![^\s(])(@?)(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))""")
_IMAGES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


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
        elif len(data) <= _MOST_TEXT and (content := _text(data)) is not None:
            asides.append(f"The user attached the file {name}:\n{content}")
            labels.append(f"Attached {name} ({count(len(content.splitlines()), 'line')})")
        else:
            labels.append(
                f"{name} is binary or over {_MOST_TEXT // 1000} kB, so the agent gets only its name"
            )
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


def _text(data: bytes) -> str | None:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        return None if "\0" in text else re.sub(r"\r\n?", "\n", text)
    return None
