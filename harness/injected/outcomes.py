"""Values that forgive the ways in which a model may ask for them."""

from collections.abc import Generator
from typing import Any


class Outcome(dict[str, Any]):
    """How a command ended: `exit_code` and `output`, as attributes or as keys."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"An outcome has {' and '.join(self)}, and no {name}.")
        return self[name]


class Text(str):
    """A string that may also be awaited."""

    def __await__(self) -> Generator[None, None, str]:
        yield from ()
        return str(self)
