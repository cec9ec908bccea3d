"""The script that a sandbox starts. It loads this package under a name that no project will have."""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", sys.flags.isolated):
    del sys.path[0]  # This folder, whose modules must not stand in for the standard library's.

import gc
import importlib
import importlib.util
import json
from pathlib import Path

PACKAGE = "_harness_kernel"
UNWANTED = ("debugpy", "jedi")  # Nothing here debugs or completes, and each costs time and memory.
POSTPONED = ("ipykernel", "jupyter_client")  # Their clients and launchers are an eighth of the start.


def load(name: str, folder: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def postpone(name: str) -> None:
    """Let a package's modules be imported without its `__init__`, which runs when a name of it is wanted."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if not (spec and (loader := spec.loader)):
        return
    sys.modules[name] = package = importlib.util.module_from_spec(spec)

    def finish(attribute: str) -> object:
        if attribute.startswith("__") and attribute not in ("__all__", "__version__"):
            raise AttributeError(attribute)  # Something is only looking through every module.
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = finish


def borrow(libraries: str, tag: str) -> bool:
    """Let a project's Python use the runner's libraries where it lacks them. True if the path grew."""
    if importlib.util.find_spec("ipykernel") is None:
        if tag != sys.implementation.cache_tag:
            sys.exit(f"It has no ipykernel. Install it: {sys.executable} -m pip install 'ipykernel>=7.4'")
        sys.path.append(libraries)
        return True
    for name in ("dill", "psutil"):  # Pure Python and the stable ABI, so they suit every version.
        if importlib.util.find_spec(name) is None:
            load(name, Path(libraries, name))
    return False


def main(job: str, *arguments: str) -> None:
    load(PACKAGE, Path(__file__).parent)
    if job == "install":
        sys.exit(importlib.import_module(f"{PACKAGE}.commands").install(arguments[0], arguments[1:]))
    gc.disable()  # What the imports make lives for good. `forks.serve` turns it on again.
    settings = json.loads(arguments[0]) if job == "serve" else None
    borrowed = settings and borrow(settings["libraries"], settings["tag"])
    sys.modules.update(dict.fromkeys(UNWANTED))  # type: ignore[arg-type]
    forks = importlib.import_module(f"{PACKAGE}.forks")
    if settings and not settings["kernels"]:
        forks.serve(settings, None)
    for name in POSTPONED if settings and not borrowed else ():
        postpone(name)
    kernel = importlib.import_module(f"{PACKAGE}.kernel")
    if settings is None:
        return  # The imports have left their bytecode behind, which is all that was asked.
    kernel.warm(settings)
    for name in UNWANTED:
        del sys.modules[name]
    if borrowed:
        sys.path.remove(settings["libraries"])
    kernel.open_imports(settings)
    forks.serve(settings, kernel.serve)


if __name__ == "__main__":
    main(*sys.argv[1:])
