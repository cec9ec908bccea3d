"""What a cell hands back besides text: the images that it displays, and the answer of `finish`."""

import base64
import dataclasses
import datetime
import decimal
import enum
import importlib
import inspect
import io
import json
import math
import os
import sys
import uuid
from collections.abc import KeysView, Mapping, ValuesView
from typing import Any, NoReturn

MOST_IMAGES = 8
LARGEST_IMAGE = 3_500_000  # bytes; in base64 it stays under the 5 MB that providers take
LONGEST_SIDE = 2000
SVG = "image/svg+xml"

images: list[dict[str, str]] = []
ANSWER_LIMIT = 4 * 2**20
DEEPEST = 50

answers: list[object] = []  # Noted before the exception, which a bare `except` could swallow.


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


def show_image(media_type: str, content: bytes | str) -> None:
    if len(images) >= MOST_IMAGES:
        print(f"[image left out: a cell shows at most {MOST_IMAGES}]")
        return
    media_type, data = _shrunk(media_type, base64.b64decode(content) if isinstance(content, str) else content)
    if len(data) > LARGEST_IMAGE:
        print(f"[image left out: it has {len(data):,} bytes, and the limit is {LARGEST_IMAGE:,}]")
        return
    images.append({"media_type": media_type, "data": base64.b64encode(data).decode()})
    print("[image]")


def show_drawing(svg: str) -> None:
    """For the person only, since no model takes SVG. So the output does not announce it."""
    data = svg.encode(errors="replace")
    if len(images) < MOST_IMAGES and len(data) <= LARGEST_IMAGE:
        images.append({"media_type": SVG, "data": base64.b64encode(data).decode()})


def render_figure(figure: Any) -> bytes:
    """A matplotlib figure as a PNG. It is closed, so that it is shown only once."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    figure.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
    return buffer.getvalue()


def show_open_figures() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            show_image("image/png", render_figure(pyplot.figure(number)))


class Finished(BaseException):
    """Stops the cell."""


def _simpler(value: Any) -> Any:
    """One step towards JSON, or the value itself if there is none."""
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)
    if inspect.isfunction(value) and value.__code__.co_filename.startswith("<cell"):
        return inspect.getsource(value)
    if isinstance(value, os.PathLike | uuid.UUID):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return value.tolist() if type(value).__module__ == "numpy" and hasattr(value, "tolist") else value


def _plain(value: Any, where: str, depth: int) -> Any:
    if depth > DEEPEST:
        raise ValueError(f"finish takes a value nested at most {DEEPEST} deep. Does this one hold itself?")
    value = _simpler(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"finish takes a JSON value, and {where} is {value}. Use None or a string.")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {_key(key, where): _plain(item, f"{where}[{key!r}]", depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range | KeysView | ValuesView):
        return [_plain(item, f"{where}[{place}]", depth + 1) for place, item in enumerate(value)]
    advice = "Put `await` before the call." if inspect.isawaitable(value) else "Convert it first."
    raise TypeError(f"finish takes a JSON value, and {where} is of type {type(value).__name__}. {advice}")


def _key(key: object, where: str) -> object:
    key = _simpler(key)
    if key is None or isinstance(key, str | int | float):
        return key
    raise TypeError(f"finish takes a JSON value, and {where} has a {type(key).__name__} as a key. Use text.")


def finish(value: object = None) -> NoReturn:
    """End the task with `value` as its answer. Nothing after it in the cell runs.

    It is JSON, of 4 MB at most. Sets, tuples, dataclasses, paths, dates and numpy values are converted.
    A function that a cell defined is given as its source.
    """
    encoded = json.dumps(_plain(value, "value", 0), ensure_ascii=False).encode("utf-8", "replace")
    if len(encoded) > ANSWER_LIMIT:
        raise ValueError(
            f"The answer takes {len(encoded):,} bytes, and the limit is {ANSWER_LIMIT >> 20} MB. "
            "Write it to a file, and finish with the path."
        )
    answers.append(json.loads(encoded))
    raise Finished
