"""Run inside a replay's kernel, to keep it away from the real workspace and like the recorded one."""

import os
import sys
from pathlib import Path
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES = {
    "os.rename": 2,
    "os.link": 2,
    "shutil.rmtree": 1,
    "sqlite3.connect": 1,
}  # paths among the arguments
_CHANGES |= {f"os.{name}": 1 for name in ("remove", "rmdir", "mkdir", "chmod", "truncate", "utime")}


def move_in(moves: dict[str, str]) -> None:
    here = Path.cwd()
    if any(map(here.is_relative_to, moves.values())):
        return
    for real, scratch in moves.items():
        if here.is_relative_to(real):
            os.chdir(scratch / here.relative_to(real))


def expand_shell_lines() -> None:
    """In a kernel of 0.1.0, IPython put Python's values in place of `$name` and `{name}`."""
    from functools import partial

    from IPython.core.interactiveshell import InteractiveShell

    shell: Any = InteractiveShell.instance()
    system, getoutput = shell.system, shell.getoutput
    shell.system = lambda cmd: system(shell.var_expand(cmd, depth=1))
    shell.getoutput = lambda cmd, split=True, depth=0: getoutput(shell.var_expand(cmd, depth + 1), split)
    shell._find_with_lazy_load = partial(InteractiveShell._find_with_lazy_load, shell)


def _is_remote(address: object) -> bool:
    return isinstance(address, tuple) and not str(address[0]).startswith(("127.", "::1", "localhost"))


def install(real: list[str], own: list[str]) -> None:
    """Refuse changes under the `real` folders, other than under `own`, and connections to other machines.

    It is for where there is no sandbox. It stops accidents in Python, and not other programs.
    """

    def check(path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            found = Path(os.fsdecode(path)).resolve()
            if any(map(found.is_relative_to, real)) and not any(map(found.is_relative_to, own)):
                raise PermissionError(f"A replay does not write to the real workspace: {found}")

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and args[2] & _WRITING:
            check(args[0])
        elif event == "os.symlink":
            check(args[1])
        elif event in _CHANGES:
            for path in args[: _CHANGES[event]]:
                check(path)
        elif event in ("socket.connect", "socket.sendto") and _is_remote(args[1]):
            raise PermissionError("A replay has no network.")

    sys.addaudithook(hook)
