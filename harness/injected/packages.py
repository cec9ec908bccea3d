"""Installing packages into a folder of the harness's own, never into the runner's environment."""

import importlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .commands import CommandFailed


def _pip() -> list[str] | None:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-I", "-m", "pip"]
    bundle = importlib.util.find_spec("ensurepip")
    wheels = sorted(Path(bundle.origin).parent.glob("_bundled/pip-*.whl")) if bundle and bundle.origin else []
    return [sys.executable, "-I", str(wheels[-1] / "pip")] if wheels else None


def install(target: str, arguments: Sequence[str]) -> int:
    if pip := _pip():
        command = [*pip, "install", "--disable-pip-version-check", "--no-input", "--no-warn-conflicts"]
    elif uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", sys.executable]
    else:
        print(f"Neither pip nor uv is there for {sys.executable}. Install one of them.", file=sys.stderr)
        return 1
    environ = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore", "PIP_USER": "0"}
    return subprocess.call([*command, "--quiet", "--upgrade", "--target", target, *arguments], env=environ)


def magic(target: str, line: str) -> None:
    """`%pip install NAME` makes a package importable in cells. Other pip commands see that folder too."""
    words = shlex.split(line, comments=True)
    if words[:1] == ["install"]:
        code = install(target, words[1:])
        sys.path_importer_cache.pop(target, None)
        importlib.invalidate_caches()
        if not code:
            print("Installed.")
    else:
        pip = [word for word in _pip() or ["pip"] if word != "-I"]
        code = subprocess.call([*pip, *words], env={**os.environ, "PYTHONPATH": target})
    if code:
        raise CommandFailed(f"[exit code {code}]")
