"""Files that a kernel leaves for the host to take: what is too large, or too rich, for JSON."""

from dataclasses import dataclass
from pathlib import Path

VALUE_LIMIT = 2 * 2**30


@dataclass
class Outbox:
    folder: Path = Path()
    seed: int = 0
    saved: int = 0


current = Outbox()


def save_value(value: object) -> str:
    """Pickle a value for another kernel, and return the name by which the host takes it."""
    from . import pickling  # It imports the names, some of which import this module.

    current.saved += 1
    path = current.folder / f"value-{current.seed}-{current.saved}"
    try:
        with path.open("wb") as file:
            pickling.dump(value, file, VALUE_LIMIT, travels=True)
    except Exception as error:
        path.unlink(missing_ok=True)
        raise TypeError(f"This {type(value).__name__} cannot be passed to another agent: {error}") from None
    return path.name
