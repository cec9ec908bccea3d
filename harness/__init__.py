"""Git Harness: an agent whose lessons are commits. Only the names in `__all__` are public."""

TYPE_CHECKING = False  # Importing `typing` would cost `harness --help` several milliseconds.
if TYPE_CHECKING:
    from harness.api import Harness, RunResult
    from harness.base.errors import HarnessError

__version__ = "0.2.0"
__all__ = ["Harness", "HarnessError", "RunResult", "__version__"]

_MODULES = {"Harness": "harness.api", "RunResult": "harness.api", "HarnessError": "harness.base.errors"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_MODULES[name]), name)
