"""Choosing a sandbox, and the command line that enters it."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.base import home, programs
from harness.base.errors import HarnessError, UsageError
from harness.kernel import landlock, seatbelt
from harness.kernel.access import INJECTED, Boundary, Rule, boundary_for
from harness.kernel.environment import cell_environment, confined_environment
from harness.kernel.interface import Isolation, TemplateSpec
from harness.kernel.repository import Places
from harness.kernel.scratch import Scratch, remove_tree
from harness.kernel.toolchains import exists, git_settings, real, user_home

CHOICE = "HARNESS_SANDBOX"
JOIN = str(Path(__file__).with_name("network") / "join.py")
_INSTALLERS = {"dnf": "dnf install", "pacman": "pacman -S", "zypper": "zypper install", "apk": "apk add"}
# Without `--cap-drop ALL`, a cell that runs as root could mount its way out.
_BWRAP_ISOLATE = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_BWRAP_SYSTEM = ("--dev", "/dev", "--proc", "/proc")


class Confinement(msgspec.Struct, frozen=True):
    """Put `prefix` before a command, and start it with `environ`."""

    prefix: tuple[str, ...]
    environ: dict[str, str]
    boundary: Boundary | None = None  # if the sandbox is one of ours


def _bwrap() -> str | None:
    # The system's comes first, since a folder on the PATH may be one that a cell can write.
    return shutil.which("bwrap", path=os.defpath) or programs.find("bwrap")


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
def _fault_of(*command: str) -> str | None:
    """What is wrong with the sandbox that this command enters."""
    try:
        tried = subprocess.run([*command, "/bin/sh", "-c", ":"], capture_output=True, env={}, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (said or f"exit code {tried.returncode}") if tried.returncode else None


def _bubblewrap_fault() -> str | None:
    if (program := _bwrap()) is None:
        return _not_installed()
    fault = _fault_of(program, *_BWRAP_ISOLATE, "--ro-bind", "/", "/", *_BWRAP_SYSTEM)
    return fault and f"{program} does not work here ({fault}). {_namespace_advice()}, or set sandbox.wrapper"


def _landlock_fault() -> str | None:
    if landlock.version() < landlock.OLDEST:
        return "Landlock needs Linux 5.19 or later on x86-64 or ARM64, with Landlock switched on"
    fault = _fault_of(*landlock.command(Boundary((Rule(Path("/"), "read"),)), Path("/")))
    return fault and f"Landlock does not work here ({fault})"


def _seatbelt_fault() -> str | None:
    fault = _fault_of(seatbelt.PROGRAM, "-p", "(version 1)(allow default)")
    return fault and f"{seatbelt.PROGRAM} does not work here ({fault})"


def best(environ: Mapping[str, str] = os.environ) -> tuple[Isolation, str | None]:
    """The first back end that works here and that `HARNESS_SANDBOX` allows, or "none" and the reason."""
    tests: dict[Isolation, Callable[[], str | None]] = {"sandbox-exec": _seatbelt_fault}
    if sys.platform != "darwin":
        tests = {"bubblewrap": _bubblewrap_fault, "landlock": _landlock_fault}
    chosen = environ.get(CHOICE)
    if chosen in ("none", "off"):
        return "none", f"{CHOICE} is {chosen}."
    if chosen and chosen not in tests:
        raise UsageError(f"{CHOICE} is {chosen!r}. Unset it, or set it to {', '.join(tests)}, none or off.")
    faults = []
    for name in (name for name in tests if not chosen or name == chosen):
        if (fault := tests[name]()) is None:
            return name, None
        faults.append(f"{fault}.")
    return "none", " ".join(faults)


def availability(environ: Mapping[str, str] = os.environ) -> str | None:
    """Why this machine has no sandbox and how to get one, or None if it has one."""
    return best(environ)[1]


def choose(spec: TemplateSpec) -> tuple[Isolation, str | None]:
    """The isolation that a spec gets here, and a warning if the person has let that be less than it asks."""
    if spec.sandbox.profile == "off":
        if spec.sandbox.required:
            raise UsageError("sandbox.required is set, so the profile cannot be `off`. Choose another.")
        return "none", None
    if spec.sandbox.wrapper:
        return "wrapper", None
    isolation, fault = best(spec.environ)
    if fault is None:
        return isolation, None
    if spec.sandbox.required:
        raise HarnessError(f"sandbox.required is set, and there is no sandbox: {fault}")
    if spec.environ.get(CHOICE) != "off":
        raise UsageError(
            f"Nothing here can confine cells. {fault}\nTo let them do all that you can, "
            f"pass `--sandbox off`, or set {CHOICE}=off for a command that lacks that option."
        )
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


def source_of(place: Path, stand_ins: Mapping[Path, Path]) -> Path:
    above = next((each for each in (place, *place.parents) if each in stand_ins), None) if stand_ins else None
    return stand_ins[above] / place.relative_to(above) if above else place


def _bubblewrap_arguments(boundary: Boundary, scratch: Scratch, user: Path, spec: TemplateSpec) -> list[str]:
    """An empty root, into which only what a cell may see is mounted."""
    stand_ins = spec.stand_ins
    words = [*_BWRAP_ISOLATE, *(["--share-net"] if boundary.network else [])]
    # A mount over a path that does not exist would leave a file in the checkout.
    mounts = [*boundary.rules, *(Rule(path, "write") for path in boundary.pinned)]
    mounts += [Rule(place, "read") for place in stand_ins.keys() - {rule.path for rule in mounts}]
    sources = {rule.path: source_of(rule.path, stand_ins) for rule in mounts}
    # A link in a stand-in would mount whatever it points at.
    mounts = [r for r in mounts if exists(at := sources[r.path]) and (at == r.path or real(at) == at)]
    for place in {Path("/tmp"), Path("/var/tmp"), real(user)} - {Path("/"), *(rule.path for rule in mounts)}:
        if exists(place) and boundary.access_at(place) == "hidden":  # Programs expect these to be there.
            mounts.append(Rule(place, "hidden"))
    sealed = [] if boundary.access_at(Path("/")) == "write" else ["--remount-ro", "/"]
    late: list[str] = []  # The new /dev would cover a project in /dev/shm.
    for rule in sorted(mounts, key=lambda rule: (len(rule.path.parts), rule.path)):
        path = str(rule.path)
        into = late if path.startswith("/dev/shm/") else words
        if rule.access != "hidden":
            # A job borrows its template's Git service, which may be gone before the job has started.
            borrowed = spec.git_service and rule.path.is_relative_to(spec.git_service)
            bind = "--bind" if rule.access == "write" else "--ro-bind"
            into += [f"{bind}-try" if borrowed else bind, str(sources[rule.path]), path]
        elif path == "/tmp":
            into += ["--bind", str(scratch.tmp), path]
        elif sources.get(rule.path, rule.path).is_dir():
            into += ["--tmpfs", path]
            sealed += [] if path == "/var/tmp" else ["--remount-ro", path]
        else:
            into += ["--ro-bind", str(scratch.empty), path]
    for link in boundary.links:
        words += ["--symlink", str(link.readlink()), str(link)]
    # Root needs no capability to write under /proc/sys.
    words += [*_BWRAP_SYSTEM, "--ro-bind-try", "/proc/sys", "/proc/sys", *late]
    if boundary.diverted:
        words += ["--bind-try", *map(str, reversed(boundary.diverted))]
    for device in map(str, boundary.devices):
        words += ["--dev-bind", device, device]
    return [*words, *sealed]


def _bubblewrap_in(loopback: Path | None, words: list[str]) -> list[str]:
    if loopback is None:
        return [str(_bwrap()), *words]
    # In the namespace that owns the other sandbox's network, the person may appear as root.
    person = ("--share-net", "--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid()))
    return [sys.executable, "-I", "-S", JOIN, str(loopback), str(_bwrap()), *words, *person]


def _wrapped(spec: TemplateSpec, scratch: Scratch, environ: dict[str, str]) -> Confinement:
    words = list(spec.sandbox.wrapper)
    for name, path in (("workspace", spec.workspace), ("scratch", scratch.root), ("runner", INJECTED)):
        words = [word.replace(f"{{{name}}}", str(path)) for word in words]
    program = shutil.which(words[0], path=spec.environ.get("PATH"))
    if program is None:
        raise UsageError(f"sandbox.wrapper starts with {words[0]}, and there is no such program.")
    writable = (spec.workspace, *spec.writable)
    programs.require("sandbox.wrapper", words, spec.workspace, spec.environ, writable, spec.protected)
    # A container inherits no variables, and this one counts only if it is set when Python starts.
    return Confinement((program, *words[1:], "env", f"PYTHONHASHSEED={environ['PYTHONHASHSEED']}"), environ)


def _caches(spec: TemplateSpec, scratch: Scratch) -> Path:
    """One set for each project, so that a cell cannot poison what another project installs."""
    if spec.sandbox.profile == "readonly":
        return scratch.tmp / "cache"
    project = spec.writable[0] if spec.writable else spec.workspace
    return home.folder("cache", "sandbox", home.key_of(project.resolve()))


def _boundary(
    spec: TemplateSpec, scratch: Scratch, environ: Mapping[str, str], own: tuple[Path, ...]
) -> Boundary:
    if not (spec.checkout and spec.git_service):
        return boundary_for(spec, scratch, interpreter(spec), environ, own)
    hooks, stand_in = spec.checkout.common_dir / "hooks", Places(spec.git_service).hooks
    spec = replace(spec, readable=(*spec.readable, spec.git_service))
    boundary = boundary_for(spec, scratch, interpreter(spec), environ, (*own, stand_in))
    there = source_of(hooks, spec.stand_ins)
    if boundary.access_at(hooks) == "read" and there.is_dir() and not there.is_symlink():
        return replace(boundary, diverted=(hooks, stand_in))
    return boundary


def confine(
    spec: TemplateSpec, isolation: Isolation, scratch: Scratch, folder: Path, own: tuple[Path, ...] = ()
) -> Confinement:
    """How to start a process in `folder`. It may write to `own` whatever the profile."""
    assert isolation == "bubblewrap" or not spec.stand_ins, "cells would write to the real folders"
    environ = cell_environment(spec, scratch.shared / "bin")
    if isolation == "none":
        return Confinement((), environ)
    if isolation == "wrapper":
        return _wrapped(spec, scratch, environ)
    caches = _caches(spec, scratch)
    boundary = _boundary(spec, scratch, environ, (*own, caches))
    if spec.git_service and spec.sandbox.git == "readonly":
        environ["PATH"] = os.pathsep.join([str(Places(spec.git_service).programs), environ["PATH"]])
    if git_settings(environ) is None:  # Git stops at settings that are there but cannot be read.
        environ["GIT_CONFIG_GLOBAL"] = os.devnull
    tmp = scratch.tmp
    if isolation == "sandbox-exec":
        shared = seatbelt.TMP if spec.sandbox.profile != "readonly" and spec.hosts is not None else None
        rules = seatbelt.profile(boundary, scratch.root, seatbelt.ports_of(spec), shared)
        prefix = [seatbelt.PROGRAM, "-p", rules]
    elif isolation == "landlock":
        prefix = landlock.command(boundary, scratch.root, spec.loopback)
    else:
        words, tmp = _bubblewrap_arguments(boundary, scratch, user_home(environ), spec), Path("/tmp")
        prefix = [*_bubblewrap_in(spec.loopback, words), "--chdir", str(folder.resolve()), "--"]
    return Confinement(tuple(prefix), confined_environment(environ, tmp, caches, spec), boundary)


def remove_caches(workspace: Path) -> None:
    """A sandbox keeps tools' caches for each project, which a scratch workspace never needs again."""
    remove_tree(home.home() / "cache" / "sandbox" / home.key_of(workspace))
