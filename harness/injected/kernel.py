"""The ipykernel that each fork becomes. It has only a shell channel: output travels by descriptor."""

import asyncio
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import tornado.platform.asyncio  # noqa: F401 (each fork would import it, which was most of its start)
import zmq
from ipykernel.kernelbase import Kernel
from jupyter_client.session import Session
from zmq.eventloop.zmqstream import ZMQStream

from . import bindings, channel, commands, hints, namespace, outbox, pickling, seeds, snapshots
from .cells import Cells, run_nested
from .names import context
from .shell import make_shell

_cells: Cells


def _load_context(kind: str, paths: dict[str, str]) -> None:
    value: object = context.Files(paths)
    if kind == "text":
        value = context.read(*paths.values())
    elif kind == "value":
        with Path(*paths.values()).open("rb") as file:
            value = pickling.load(file)
    namespace.provide("context", value)


OPERATIONS: dict[str, Callable[..., object]] = {
    "context": _load_context,
    "bind": bindings.bind,
    "variables": namespace.listing,
    "snapshot": snapshots.save,
    "restore": snapshots.restore,
    "end_children": commands.end_children,
}


class CellKernel(Kernel):
    implementation = "git-harness"
    msg_types = [*Kernel.msg_types, "operation_request"]  # noqa: RUF012
    _execute_sleep = 0  # It gives IOPub time to drain, and there is none.

    async def do_execute(self, code: str, *_: Any, **__: Any) -> dict[str, object]:
        return await _cells.run(code)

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

    def _publish_status(self, *_: Any, **__: Any) -> None:
        """Nobody subscribes."""

    _publish_execute_input = _publish_status


def warm(settings: dict[str, Any]) -> None:
    """Do once, in the template, all that needs no thread and no socket."""
    global _cells
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    settings["packages"] = str(Path(settings["packages"], sys.implementation.cache_tag))
    shell = make_shell(settings["ipython"], settings["packages"])
    asyncio.run(shell.run_cell_async("pass", transformed_cell="pass"))
    namespace.furnish()
    hints.watch_warnings()
    warnings.filterwarnings("ignore", "To exit: use")
    outbox.current.folder = Path(settings["outbox"])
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
    if inherited:
        os.environ["PYTHONPATH"] = settings["pythonpath"]
    sys.argv[:] = [""]


def serve(order: dict[str, Any]) -> NoReturn:
    signal.signal(signal.SIGINT, _cells.interrupt)
    outbox.current.seed = order["seed"]
    snapshots.mark_start()
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)

    async def start() -> Kernel:
        socket = zmq.Context().socket(zmq.ROUTER)
        socket.connect(f"ipc://{order['shell']}")  # The host listens, so it never opens a kernel's path.
        log = logging.Logger("kernel", logging.ERROR)  # Outside the tree that cells configure.
        kernel = CellKernel(session=Session(key=b""), shell_stream=ZMQStream(socket), log=log)  # type: ignore[no-untyped-call]
        seeds.seed(order["seed"])
        kernel.start()  # type: ignore[no-untyped-call]
        return kernel

    channel.connect(order["channel"])
    _kept_alive = loop.run_until_complete(start())
    while True:
        with suppress(KeyboardInterrupt, SystemExit):  # Raised in a task, they also leave the loop.
            loop.run_forever()
