"""Choosing a sandbox, and the command line that enters it."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness import home
from harness.errors import HarnessError, UsageError
from harness.kernel import bubblewrap, seatbelt
from harness.kernel.access import rules_for
from harness.kernel.environment import cell_environment, confined_environment
from harness.kernel.interface import TemplateSpec
from harness.kernel.scratch import Scratch

Isolation = Literal["bubblewrap", "sandbox-exec", "wrapper", "none"]

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
INJECTED = Path(__file__).resolve().parent.parent / "injected"
_INSTALLERS = {"dnf": "dnf install", "pacman": "pacman -S", "zypper": "zypper install", "apk": "apk add"}


@dataclass(frozen=True)
class Confinement:
    """Put `prefix` before a command, and start it with `environ`."""

    prefix: tuple[str, ...]
    environ: dict[str, str]


def _bwrap() -> str | None:
    # The system's comes first, since a folder on the PATH may be one that a cell can write.
    return shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap")


def _not_installed() -> str:
    command = next((words for tool, words in _INSTALLERS.items() if shutil.which(tool)), "apt install")
    return f"bubblewrap is not installed. Install it: sudo {command} bubblewrap"


def _namespace_advice(switch: Path = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")) -> str:
    if switch.exists() and switch.read_text().strip() == "1":  # as on Ubuntu since 23.10
        return (
            "AppArmor denies it user namespaces. Give bwrap an AppArmor profile that has `userns`, "
            f"allow them to all programs with `sudo sysctl kernel.{switch.name}=0`"
        )
    return "Allow it unprivileged user namespaces"


@functools.cache
def _fault_of(program: str) -> str | None:
    darwin = program == SANDBOX_EXEC
    words = ("-p", "(version 1)(allow default)") if darwin else (*bubblewrap.ISOLATE, *bubblewrap.SYSTEM)
    try:
        tried = subprocess.run(
            [program, *words, "/bin/sh", "-c", ":"], capture_output=True, env={}, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} does not run here: {error}"
    if tried.returncode == 0:
        return None
    advice = "" if darwin else f" {_namespace_advice()}, or set sandbox.wrapper."
    return f"{program} does not work here ({tried.stderr.decode(errors='replace').strip()}).{advice}"


def availability(environ: Mapping[str, str] = os.environ) -> str | None:
    """Why this machine has no sandbox and how to get one, or None if it has one."""
    program = SANDBOX_EXEC if sys.platform == "darwin" else _bwrap()
    if program is None or environ.get("HARNESS_SANDBOX") == "none":
        return _not_installed()
    return _fault_of(program)


def choose(spec: TemplateSpec) -> tuple[Isolation, str | None]:
    """The isolation that a spec gets here, and a warning if that is less than it asks for."""
    if spec.sandbox.profile == "off":
        if spec.sandbox.required:
            raise UsageError("sandbox.required is set, so the profile cannot be `off`. Choose another.")
        return "none", None
    if spec.sandbox.wrapper:
        return "wrapper", None
    if (fault := availability(spec.environ)) is None:
        return ("sandbox-exec" if sys.platform == "darwin" else "bubblewrap"), None
    if spec.sandbox.required:
        raise HarnessError(f"sandbox.required is set, and there is no sandbox: {fault}")
    return "none", f"Cells run without a sandbox: {fault}"


def interpreter(spec: TemplateSpec) -> str:
    """The kernel's Python. A cell may be able to write to it, so it runs only inside the sandbox."""
    if spec.python is None:
        return sys.executable
    if spec.sandbox.wrapper:
        return spec.python  # It is found inside the wrapper, where we cannot look.
    name = str(spec.workspace / Path(spec.python).expanduser()) if os.sep in spec.python else spec.python
    if found := shutil.which(name, path=spec.environ.get("PATH")):
        return found
    raise UsageError(f"kernel.python is {spec.python}, and there is no such program. Correct or remove it.")


def _wrapped(spec: TemplateSpec, scratch: Scratch, environ: dict[str, str]) -> Confinement:
    words = list(spec.sandbox.wrapper)
    for name, path in (("workspace", spec.workspace), ("scratch", scratch.root), ("runner", INJECTED)):
        words = [word.replace(f"{{{name}}}", str(path)) for word in words]
    program = shutil.which(words[0], path=spec.environ.get("PATH"))
    if program is None:
        raise UsageError(f"sandbox.wrapper starts with {words[0]}, and there is no such program.")
    # A container inherits no variables, and this one counts only if it is set when Python starts.
    return Confinement((program, *words[1:], "env", f"PYTHONHASHSEED={environ['PYTHONHASHSEED']}"), environ)


def _caches(spec: TemplateSpec, scratch: Scratch) -> Path:
    """One set for each project, so that a cell cannot poison what another project installs."""
    if spec.sandbox.profile == "readonly":
        return scratch.tmp / "cache"
    project = spec.writable[0] if spec.writable else spec.workspace
    return home.folder("cache", "sandbox", home.key_of(project.resolve()))


def confine(
    spec: TemplateSpec, isolation: Isolation, scratch: Scratch, folder: Path, own: tuple[Path, ...] = ()
) -> Confinement:
    """How to start a process in `folder`. It may write to `own` whatever the profile."""
    environ = cell_environment(spec, scratch.shared / "bin")
    if isolation == "none":
        return Confinement((), environ)
    if isolation == "wrapper":
        return _wrapped(spec, scratch, environ)
    network = spec.sandbox.profile == "network"
    caches = _caches(spec, scratch)
    rules = rules_for(spec, scratch, interpreter(spec), environ, (*own, caches))
    devices = [path for name in spec.sandbox.devices for path in Path("/").glob(name.lstrip("/"))]
    if isolation == "sandbox-exec":
        prefix = (SANDBOX_EXEC, "-p", seatbelt.profile(rules, scratch.root, devices, network))
        return Confinement(prefix, confined_environment(environ, scratch.tmp, caches, network))
    words = bubblewrap.arguments(rules, scratch, devices, network)
    prefix_words = (str(_bwrap()), *words, "--chdir", str(folder.resolve()), "--")
    return Confinement(prefix_words, confined_environment(environ, Path("/tmp"), caches, network))
