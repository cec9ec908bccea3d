"""IPython for a reader who has no terminal: all that it shows is plain text on the descriptors."""

import asyncio
import builtins
import concurrent.futures
import getpass
import hashlib
import os
import re
import shlex
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import IPython
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.inputtransformer2 import leading_empty_lines
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from . import commands, files, namespace, results, rewriting
from .namespace import CELL_PREFIX

FIRST_FRAMES, LAST_FRAMES = 4, 5

_CELL = re.compile(r"<cell-[0-9a-f]+>")
_MACHINERY = (
    *(f"{Path(file).parent}/" for file in (__file__, IPython.__file__, asyncio.__file__)),
    f"{Path(concurrent.futures.__file__).parent}/",
    "<frozen importlib",
    "<decorator-gen",
)
IMAGE_TYPES = ("image/png", "image/jpeg")
# These reach no shell, so IPython may put Python's values in their arguments.
_EXPANDING = {"cd", "pushd", "writefile", "file", "run", "load", "env", "set_env", "pip"}
_ON_PATHS = re.compile(r"\b(?:rm|mv|cp|cd|rsync|find|chmod|chown)\s[^;&|\n]*")
_AS_WRITTEN = (
    "The shell does not see Python's `{0}`. Set os.environ[{0!r}] and write ${0}, or use subprocess."
)


def _trim(report: traceback.TracebackException) -> None:
    frames = [
        traceback.FrameSummary(frame.filename, frame.lineno, frame.name, line=(frame.line or "")[:200])
        for frame in report.stack
        if not frame.filename.startswith(_MACHINERY)
    ]
    if (extra := len(frames) - FIRST_FRAMES - LAST_FRAMES) > 1:
        frames[FIRST_FRAMES:-LAST_FRAMES] = [traceback.FrameSummary(f"<{extra} more>", 0, "…", line="")]
    report.stack = traceback.StackSummary.from_list(frames)
    for linked in (report.__cause__, report.__context__, *(getattr(report, "exceptions", None) or ())):
        if linked is not None:
            _trim(linked)


def _traceback(error: BaseException) -> str:
    """For a model: short, plain, the same every time, and with no frame of the runner's."""
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    _trim(report)
    text = _CELL.sub("<cell>", "".join(report.format()))
    text = re.sub(r'File "<(\d+) more>", line 0, in …', r"[\1 more frames]", text)
    return re.sub(rf"\b{__package__}(\.\w+)*\.(?=[A-Z]\w*(:|$))", "", text, flags=re.MULTILINE)


def _show(bundle: dict[str, Any]) -> None:
    if kind := next((kind for kind in IMAGE_TYPES if kind in bundle), None):
        results.show_image(kind, bundle[kind])
        return
    if isinstance(drawing := bundle.get(results.SVG), str):
        results.show_drawing(drawing)
    if text := bundle.get("text/markdown") or bundle.get("text/plain"):
        print(text)


class _Values(DisplayHook):
    """Shows a cell's value and, unlike IPython's own, keeps only the last one alive."""

    def __call__(self, result: object = None) -> None:
        shell: Any = self.shell
        if result is not None and shell.shows_value and not namespace.unstarted(result):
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
        return f"{CELL_PREFIX}{digest[:8]}>"


class _Final(str):
    """A line into which IPython may put no more of Python's values."""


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
        elif error is not None and not isinstance(error, results.Finished):
            print(_traceback(error), end="", file=sys.stderr)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def transform_cell(self, raw_cell: str) -> str:
        """IPython's tidying of pasted code also empties lines of spaces, even in a here-document."""
        manager: Any = self.input_transformer_manager
        usual = manager.cleanup_transforms
        if not re.match(r"(?:\s*\n)?(?:[ \t]+\S|>>>|In \[)", raw_cell):
            manager.cleanup_transforms = [leading_empty_lines]
        try:
            return str(super().transform_cell(raw_cell))  # type: ignore[no-untyped-call]
        finally:
            manager.cleanup_transforms = usual

    def run_line_magic(self, magic_name: str, line: str, *more: Any, **named: Any) -> Any:
        return super().run_line_magic(magic_name, self._final(magic_name, line), *more, **named)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        return super().run_cell_magic(magic_name, self._final(magic_name, line), cell)  # type: ignore[no-untyped-call]

    def _final(self, magic_name: str, line: str) -> str:
        """A magic's line, an alias's too, stays as written, but for `_EXPANDING`."""
        return _Final(self.var_expand(line, depth=2) if magic_name in _EXPANDING else line)

    def var_expand(self, cmd: str, depth: int = 0, *more: Any, **named: Any) -> Any:
        return str(cmd) if isinstance(cmd, _Final) else super().var_expand(cmd, depth + 1, *more, **named)  # type: ignore[no-untyped-call]

    def get_local_scope(self, stack_depth: int) -> Any:
        """This method and our `run_line_magic` each add a frame."""
        return super().get_local_scope(stack_depth + 2)  # type: ignore[no-untyped-call]

    def system(self, cmd: str) -> None:
        _check_paths(cmd)
        self._exited(cmd, commands.run(cmd))

    system_piped = system_raw = system

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> SList | str:
        _check_paths(cmd)
        command = commands.shell_command(cmd)
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        self._exited(cmd, done.returncode)
        text = done.stdout.decode("utf-8", "replace")
        return SList(text.splitlines()) if split else text

    def _exited(self, cmd: str, code: int) -> None:
        self.user_ns["_exit_code"] = code
        if code:
            print(f"[exit code {code}]", file=sys.stderr)
            braced = [name for name in re.findall(r"(?<!\$)\{(\w+)\}", cmd) if name in namespace.variables()]
            for name in [*braced, *_only_in_python(cmd, cmd)][:1]:
                print(f"[hint: {_AS_WRITTEN.format(name)}]", file=sys.stderr)


def _only_in_python(part: str, script: str) -> list[str]:
    """The `$names` in a part of the script that are a cell's variables, and that the shell never sets."""
    return [
        name
        for name in re.findall(r"\$\{?(\w+)", part)
        if name in namespace.variables()
        and name not in os.environ
        and not re.search(rf"\b{name}\+?=|\b(?:for|read|select|mapfile)\s[^;&|$\n]*\b{name}\b", script)
    ]


def _check_paths(script: str) -> None:
    """To the shell such a name is empty, which makes `rm -r $folder/*` into `rm -r /*`."""
    if names := _only_in_python(" ".join(_ON_PATHS.findall(script)), script):
        raise commands.CommandFailed(f"The command was not run. {_AS_WRITTEN.format(names[0])}")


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
    formatter.active_types = ["text/plain", "text/markdown", *IMAGE_TYPES, results.SVG]
    formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", results.render_figure)
    magics: Any = shell.magics_manager
    magics.register_function(_bash, "cell", "bash")
    magics.register_function(_bash, "cell", "sh")
    magics.register_function(rewriting.rewrite, "cell", "rewrite")
    magics.register_function(partial(commands.pip_magic, package_folder), "line", "pip")
    magics.register_function(lambda line: None, "line", "matplotlib")  # Figures are always shown.
    shell.ast_transformers.append(files.ShownReads())
    vars(builtins)["__show_read__"] = files.show_read
    builtins.input = getpass.getpass = _nobody_types
    return shell
