"""The images that a cell displays, made small enough for a model."""

import base64
import importlib
import io
import sys
from typing import Any

MOST_IMAGES = 8
LARGEST_IMAGE = 3_500_000  # bytes; in base64 it stays under the 5 MB that providers take
LONGEST_SIDE = 2000

shown: list[dict[str, str]] = []


def _shrunk(media_type: str, data: bytes) -> tuple[str, bytes]:
    try:
        image = importlib.import_module("PIL.Image").open(io.BytesIO(data))
        if len(data) <= LARGEST_IMAGE and max(image.size) <= LONGEST_SIDE:
            return media_type, data
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        image.convert("RGB").save(smaller := io.BytesIO(), "JPEG", quality=85)
    except (ImportError, OSError):
        return media_type, data
    return "image/jpeg", smaller.getvalue()


def show(media_type: str, content: bytes | str) -> None:
    if len(shown) >= MOST_IMAGES:
        print(f"[image left out: a cell shows at most {MOST_IMAGES}]")
        return
    media_type, data = _shrunk(media_type, base64.b64decode(content) if isinstance(content, str) else content)
    if len(data) > LARGEST_IMAGE:
        print(f"[image left out: it has {len(data):,} bytes, and the limit is {LARGEST_IMAGE:,}]")
        return
    shown.append({"media_type": media_type, "data": base64.b64encode(data).decode()})
    print("[image]")


def render_figure(figure: Any) -> bytes:
    """A matplotlib figure as a PNG. It is closed, so that it is shown only once."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    figure.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
    return buffer.getvalue()


def show_open_figures() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            show("image/png", render_figure(pyplot.figure(number)))
