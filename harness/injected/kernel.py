"""The ipykernel that each fork becomes. It has only a shell channel: output travels by descriptor."""

import asyncio
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import tornado.platform.asyncio  # noqa: F401 (each fork would import it, which was most of its start)
import zmq
from ipykernel.kernelbase import Kernel
from jupyter_client.session import Session
from zmq.eventloop.zmqstream import ZMQStream

from . import (
    channel,
    commands,
    family,
    files,
    mcp,
    namespace,
    results,
    seeds,
    services,
    skills,
    snapshots,
    watching,
)
from .shell import Shell, make_shell

_plain_run = asyncio.run
_cells: "Cells"

# What every cell finds ready.
NAMES: dict[str, object] = {
    "context": None,  # A kernel that has an input puts it here.
    "read": files.read,
    "edit": files.edit,
    "finish": results.finish,
    "rlm": family.rlm,
    "agents": family.Agents(),
    "agent_message": family.AgentMessage(),
    "llm": family.Llm(),
    "skills": skills.Skills(),
    "help": skills.Help(),
    "mcp": mcp.Mcp(),
    "background": services.Background(),
    "request_approval": services.request_approval,
    "request_sandbox": services.request_sandbox,
    "commit": services.commit,
    "harness": services.Entries(),
    "refine": services.Refine(),
    "history": services.History(),
    "compact": services.Compact(),
    "goal": services.Goal(),
    "rlm_heartbeat": services.Heartbeats(),
    "HostError": channel.HostError,
}


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_nested(main: Coroutine[Any, Any, Any], **options: Any) -> Any:
    """`asyncio.run` for cells, which are already inside a loop. That loop waits meanwhile.

    asyncio has no public way to set a running loop aside. These are our only private names of it.
    """
    outer = _running_loop()
    if outer is None:
        return _plain_run(main, **options)
    task = asyncio.current_task()
    if task:
        asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        return _plain_run(main, **options)
    finally:
        asyncio.set_event_loop(outer)
        asyncio._set_running_loop(outer)
        if task:
            asyncio._enter_task(outer, task)


def _mend_streams() -> None:
    """Flush what the cell wrote, and replace a stream that it has broken."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        try:
            getattr(sys, name).flush()
        except (AttributeError, ValueError, OSError):
            raw = io.FileIO(descriptor, "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))


class Cells:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._task: asyncio.Task[bool] | None = None
        self.busy = False  # with other work that runs a cell's objects, such as pickling them

    def interrupt(self, *_: object) -> None:
        """The SIGINT handler. Code that is running gets an exception, and a cell that waits is cancelled."""
        if self.busy:
            raise KeyboardInterrupt
        if self._task is None or self._task.done():
            return
        loop = self._task.get_loop()
        running = asyncio.current_task(loop)
        nested = _running_loop() is not loop
        if running is not self._task:
            loop.call_soon_threadsafe(self._task.cancel)
        if running or nested:
            raise KeyboardInterrupt

    async def run(self, code: str) -> dict[str, object]:
        results.answers.clear()
        results.images.clear()
        files.shown.clear()
        watching.calls.clear()
        self._task = asyncio.ensure_future(self._run(code))
        await asyncio.wait([self._task])
        task, self._task = self._task, None
        succeeded = not task.cancelled() and task.exception() is None and task.result()
        _mend_streams()
        for line in namespace.hints():
            print(line, file=sys.stderr, flush=True)
        return {
            "status": "ok" if succeeded or results.answers else "error",
            "images": list(results.images),
            "answers": results.answers[-1:],
            "skill_calls": list(watching.calls),
        }

    async def _run(self, code: str) -> bool:
        shell = self._shell
        shell.shows_value = not code.rstrip().endswith(";")
        try:
            with shell.builtin_trap:
                result = await shell.run_cell_async(code, transformed_cell=shell.transform_cell(code))
            succeeded: bool = result.success
            # A kept error would keep its frames, and so all their variables, alive.
            result.error_in_exec = None
            results.show_open_figures()
        except BaseException:
            shell.showtraceback()
            return False
        return succeeded


def _load_context(kind: str, paths: dict[str, str]) -> None:
    value: object = files.Files(paths)
    if kind == "text":
        value = files.load(*paths.values())
    elif kind == "value":
        with Path(*paths.values()).open("rb") as file:
            value = snapshots.load(file)
    namespace.provide("context", value)


OPERATIONS: dict[str, Callable[..., object]] = {
    "context": _load_context,
    "bind": channel.bind,
    "variables": namespace.listing,
    "snapshot": snapshots.save,
    "restore": snapshots.restore,
    "end_children": commands.end_children,
}


class _Session(Session):
    def send(self, stream: Any, *message: Any, **details: Any) -> Any:
        """A status message has no stream to go to, and need not be made."""
        return None if stream is None else super().send(stream, *message, **details)


class CellKernel(Kernel):
    implementation = "git-harness"
    msg_types = [*Kernel.msg_types, "operation_request"]  # noqa: RUF012

    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        """ipykernel's own handler publishes on IOPub and then sleeps to let it drain, and there is none."""
        reply = await _cells.run(parent["content"]["code"])
        assert self.session
        self.session.send(stream, "execute_reply", reply, parent, ident=ident)

    async def operation_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        request = parent["content"]
        try:
            _cells.busy = True
            reply = {"value": OPERATIONS[request["name"]](**request["args"])}
        except BaseException as error:
            reply = {"error": str(error)[:1000] or type(error).__name__}
        finally:
            _cells.busy = False
        assert self.session
        self.session.send(stream, "operation_reply", reply, parent, ident=ident)

    def pre_handler_hook(self) -> None:
        signal.signal(signal.SIGINT, _cells.interrupt)  # A cell may have put in a handler of its own.

    def post_handler_hook(self) -> None:
        self.pre_handler_hook()


def warm(settings: dict[str, Any]) -> None:
    """Do once, in the template, all that needs no thread and no socket."""
    global _cells
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    settings["packages"] = str(Path(settings["packages"], sys.implementation.cache_tag))
    shell = make_shell(settings["ipython"], settings["packages"])
    asyncio.run(shell.run_cell_async("pass", transformed_cell="pass"))
    namespace.furnish(NAMES)
    namespace.watch_warnings()
    warnings.filterwarnings("ignore", "To exit: use")
    channel.outbox.folder = Path(settings["outbox"])
    asyncio.run = run_nested
    _cells = Cells(shell)


def open_imports(settings: dict[str, Any]) -> None:
    """Let cells import from the workspace and the harness's packages, now that our imports are done.

    Both come after the standard library, which is still imported from lazily.
    """
    sys.dont_write_bytecode = True
    sys.path[:] = [entry for entry in sys.path if entry]
    place = next((n for n, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
    inherited = [entry for entry in settings["pythonpath"].split(os.pathsep) if entry]
    sys.path[place:place] = ["", *inherited, settings["packages"], *settings["required"]]
    sys.argv[:] = [""]


def serve(order: dict[str, Any]) -> NoReturn:
    signal.signal(signal.SIGINT, _cells.interrupt)
    channel.outbox.seed = order["seed"]
    files.output_limit = order["output_limit"]
    snapshots.mark_start()
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)

    async def start() -> Kernel:
        socket = zmq.Context().socket(zmq.ROUTER)
        socket.connect(f"ipc://{order['shell']}")  # The host listens, so it never opens a kernel's path.
        log = logging.Logger("kernel", logging.ERROR)  # Outside the tree that cells configure.
        kernel = CellKernel(session=_Session(key=b""), shell_stream=ZMQStream(socket), log=log)  # type: ignore[no-untyped-call]
        seeds.seed(order["seed"])
        kernel.start()  # type: ignore[no-untyped-call]
        return kernel

    channel.connect(order["channel"])
    _kept_alive = loop.run_until_complete(start())
    while True:
        with suppress(KeyboardInterrupt, SystemExit):  # Raised in a task, they also leave the loop.
            loop.run_forever()
