"""A scripted model that answers at once and notes when each request came. Times are taken here.

A task holds a mark, `@@KEY@@`, and the script registered under that key answers its requests.
"""

import asyncio
import inspect
import itertools
import json
import re
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from benchmarks.speed import formats

_MARK = re.compile(rb"@@(\w+)(:\d+)?@@")
_STREAM = re.compile(rb'"stream": ?true')
_ids = itertools.count()


def call(tool: str, **arguments: str) -> dict[str, Any]:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {
        "content": None,
        "tool_calls": [{"id": f"c{next(_ids)}", "type": "function", "function": function}],
    }


def cell(code: str) -> dict[str, Any]:
    return call("ipython", code=code)


@dataclass
class Script:
    """`reply` gets the turn's number and gives text or a message, or an awaitable of one."""

    reply: Callable[[int], Any]
    key: str = field(default_factory=lambda: f"k{next(_ids)}")
    times: list[float] = field(default_factory=list)
    first: bytes = b""
    last: bytes = b""
    turns: dict[bytes, int] = field(default_factory=dict)  # `@@KEY:N@@` counts agent N's turns apart

    @property
    def mark(self) -> str:
        return f"@@{self.key}@@"


class Server:
    def __init__(self) -> None:
        self._scripts: dict[bytes, Script] = {}
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        threading.Thread(target=asyncio.run, args=(self._serve(listener),), daemon=True).start()

    def script(self, reply: Callable[[int], Any]) -> Script:
        script = Script(reply)
        self._scripts[script.key.encode()] = script
        return script

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=2**28)
        for path in formats.WRITERS:
            app.router.add_post(path, self._answer)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()

    async def _answer(self, request: web.Request) -> web.Response:
        body, reply = await request.read(), "A summary."
        if b"You summarise the transcript" not in body[:500] and (mark := _MARK.search(body)):
            script = self._scripts[mark[1]]
            script.times.append(time.monotonic())
            script.first, script.last = script.first or body, body
            script.turns[mark[2]] = turn = script.turns.get(mark[2], -1) + 1
            reply = script.reply(turn)
            reply = await reply if inspect.isawaitable(reply) else reply
        message = {"content": reply} if isinstance(reply, str) else reply
        whole, events = formats.WRITERS[request.path](message, len(body) // 4)
        if not _STREAM.search(body):
            return web.json_response(whole)
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=text, content_type="text/event-stream")
