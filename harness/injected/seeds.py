"""The global random states. numpy's is set when numpy is first imported, which most kernels never do."""

import importlib.util
import random
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_NUMPY = "numpy.random"
_numpy_start: Any = 0  # a seed, or a state from a snapshot


def _set_numpy(module: Any) -> None:
    (module.seed if isinstance(_numpy_start, int) else module.set_state)(_numpy_start)


class _SeedOnImport:
    looking = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != _NUMPY or self.looking:
            return None
        self.looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.looking = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_seed(module: ModuleType) -> None:
                load(module)
                _set_numpy(module)

            spec.loader.exec_module = load_and_seed  # type: ignore[method-assign]
        return spec


def _start_numpy(start: object) -> None:
    global _numpy_start
    _numpy_start = start
    if _NUMPY in sys.modules:
        _set_numpy(sys.modules[_NUMPY])


def seed(number: int) -> None:
    random.seed(number)
    sys.meta_path.insert(0, _SeedOnImport())
    _start_numpy(number % 2**32)


def state() -> tuple[Any, Any]:
    if _NUMPY not in sys.modules:
        return random.getstate(), _numpy_start
    name, keys, *rest = sys.modules[_NUMPY].get_state()
    return random.getstate(), (name, keys.tolist(), *rest)


def set_state(saved: tuple[Any, Any]) -> None:
    random.setstate(saved[0])
    _start_numpy(saved[1])
