"""IPython for a reader who has no terminal: all that it shows is plain text on the descriptors."""

import builtins
import getpass
import hashlib
import shlex
import subprocess
import sys
from functools import partial
from typing import Any, NoReturn

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from . import commands, hints, images, namespace, packages, tracebacks
from .names.finish import Finished

IMAGE_TYPES = ("image/png", "image/jpeg")


def _show(bundle: dict[str, Any]) -> None:
    if kind := next((kind for kind in IMAGE_TYPES if kind in bundle), None):
        images.show(kind, bundle[kind])
    elif text := bundle.get("text/markdown") or bundle.get("text/plain"):
        print(text)


class _Values(DisplayHook):
    """Shows a cell's value and, unlike IPython's own, keeps only the last one alive."""

    def __call__(self, result: object = None) -> None:
        shell: Any = self.shell
        if result is not None and shell.shows_value and not hints.unstarted(result):
            namespace.live["_"] = result
            _show(shell.display_formatter.format(result)[0])


class _Displays(DisplayPublisher):
    def publish(self, data: dict[str, Any], *_: Any, **__: Any) -> None:
        _show(data)

    def clear_output(self, wait: bool = False) -> None:
        """What was shown stays shown."""


class _Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        digest = hashlib.sha256(raw_code.encode("utf-8", "replace")).hexdigest()
        return f"{tracebacks.CELL_PREFIX}{digest[:8]}>"


class Shell(InteractiveShell):
    shows_value = True  # A semicolon at the end of a cell turns it off.

    def init_virtualenv(self) -> None:
        """The kernel's packages do not depend on the environment that a person has activated."""

    def enable_gui(self, gui: object = None) -> None:
        """There is no screen."""

    def ask_exit(self) -> NoReturn:
        raise SystemExit

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if isinstance(error, commands.CommandFailed):
            print(error, file=sys.stderr)
        elif error is not None and not isinstance(error, Finished):
            print(tracebacks.describe(error), end="", file=sys.stderr)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def system(self, cmd: str) -> None:
        self._exited(commands.run(self.var_expand(cmd, depth=1)))  # type: ignore[no-untyped-call]

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> SList | str:
        command = commands.shell_command(self.var_expand(cmd, depth=depth + 1))  # type: ignore[no-untyped-call]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        self._exited(done.returncode)
        text = done.stdout.decode("utf-8", "replace")
        return SList(text.splitlines()) if split else text

    def _exited(self, code: int) -> None:
        self.user_ns["_exit_code"] = code
        if code:
            print(f"[exit code {code}]", file=sys.stderr)


def _bash(line: str, cell: str) -> None:
    """Run the cell in bash. Options such as `-e` and `-x` may follow the magic's name."""
    if code := commands.run(f"set {shlex.join(shlex.split(line))}; {cell}" if line.strip() else cell):
        raise commands.CommandFailed(f"[exit code {code}]")


def _nobody_types(*_: object, **__: object) -> NoReturn:
    raise EOFError("Nobody can type into a cell. Put the value in the code, or ask for it in your reply.")


def make_shell(folder: str, package_folder: str) -> Shell:
    config = Config()
    config.HistoryManager.enabled = False  # Its thread and database would not survive a fork.
    config.PlainTextFormatter.pprint = False
    shell: Shell = Shell.instance(
        config=config,
        ipython_dir=folder,
        user_module=namespace.module,
        displayhook_class=_Values,
        display_pub_class=_Displays,
        compiler_class=_Compiler,
        colors="nocolor",
        display_page=True,
        automagic=False,
    )
    formatter: Any = shell.display_formatter
    formatter.active_types = ["text/plain", "text/markdown", *IMAGE_TYPES]
    formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", images.render_figure)
    magics: Any = shell.magics_manager
    magics.register_function(_bash, "cell", "bash")
    magics.register_function(_bash, "cell", "sh")
    magics.register_function(partial(packages.magic, package_folder), "line", "pip")
    magics.register_function(lambda line: None, "line", "matplotlib")  # Figures are always shown.
    builtins.input = getpass.getpass = _nobody_types
    return shell
