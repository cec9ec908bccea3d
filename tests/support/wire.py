"""The base of the scripted loopback servers in `providers.py`: a script, and the checks of a request."""

import base64
import functools
import itertools
import json
import threading
import types
import typing
from collections import abc
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

import typing_extensions

from tests.support.scripted import _Server

THOUGHT = "Let me think."
numbers = itertools.count(1)


@dataclass
class Say:
    """A reply in no format. With `thinks`, signed thinking comes first, and before each call if it can.

    `end` is `stop`, `length`, a provider's own word, or None for a stream that just ends.
    """

    text: str = ""
    cells: tuple = ()
    end: str | None = "stop"
    thinks: bool = False
    read: int = 1000
    cached: int = 0
    tools: tuple = ()  # calls of another agent's tools, as (name, arguments)

    @property
    def calls(self):
        return [*(("ipython", {"code": cell}) for cell in self.cells), *self.tools]


@dataclass
class Raw:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


DROP, SILENCE = object(), object()


class Refusal(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Refusal(complaint)


def events(items):
    text = ""
    for item in items:
        text += f"event: {item['type']}\n" if "type" in item else ""
        text += f"data: {json.dumps(item)}\n\n"
    return Raw(200, text, {"Content-Type": "text/event-stream"})


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


@functools.cache
def _fields(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return hints, [
        key for key, hint in hints.items() if "Required[" in str(hint)[:30] or key in kind.__required_keys__
    ]


def fault(value, kind, where="body"):
    """Where a value departs from an SDK's `TypedDict`, if it does. pydantic leaves its lists unchecked."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fault(value, parts[0], where)
    if origin in (typing.Union, types.UnionType):
        faults = []
        for part in parts:
            if not (found := fault(value, part, where)):
                return None
            faults.append(found)
        return max(faults, key=lambda found: (".type:" not in found and ".role:" not in found, len(found)))
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        return _fault_in_fields(value, kind, where)
    if origin in (list, abc.Iterable, abc.Sequence) and isinstance(value, list):
        return next(
            filter(None, (fault(item, parts[0], f"{where}.{n}") for n, item in enumerate(value))), None
        )
    if origin is typing.Literal:
        fits = value in parts
    elif origin in (list, abc.Iterable, abc.Sequence) or typing_extensions.is_typeddict(kind):
        fits = False
    else:
        fits = kind is typing.Any or isinstance(value, (int, float) if kind is float else origin or kind)
    return None if fits else f"{where}: Input is not valid"


def _fault_in_fields(value, kind, where):
    hints, required = _fields(kind)
    for key in sorted(value, key=lambda key: key not in ("type", "role")):
        if key not in hints:
            return f"{where}.{key}: Extra inputs are not permitted"
        if found := fault(value[key], hints[key], f"{where}.{key}"):
            return found
    return next((f"{where}.{key}: Field required" for key in required if key not in value), None)


class Wire:
    """A step of the script is a `Say`, a `Raw`, `DROP`, `SILENCE`, or a function from the body to one.

    `otherwise` is the step when the script has ended, and `pages` answers other paths. `refused` lists the
    complaints, since a client may mend a request and go on. With `typed` off, the SDK's types are not held.
    """

    suffix = ""
    endpoint = ""
    overflow = ""
    typed = True

    def __init__(self):
        self.requests, self.headers, self.steps, self.pages, self.otherwise = [], [], [], {}, None
        self.refused, self.signatures, self._fitting = [], [], set()
        self.closing, self.asked = threading.Event(), threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.wire = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.suffix}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def script(self, *steps):
        self.steps.extend(steps)

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def error(self, status, message, **headers):
        return Raw(status, {"error": {"type": "error", "code": status, "message": message}}, headers)

    def sign(self):
        self.signatures.append(base64.b64encode(f"signed {next(numbers):08}".encode()).decode())
        return self.signatures[-1]

    def conforms(self, body, history, check):
        """`check` gets the body with only those of its `history` that are new, or a long run is slow."""
        written = {json.dumps(item): item for item in body[history]}
        new = [item for text, item in written.items() if text not in self._fitting]
        try:
            found = check({**body, history: new or body[history][:1]})
        except ValueError as error:  # pydantic's
            found = str(error)
        require(not isinstance(found, str), found)
        self._fitting.update(written)

    def answer(self, path, headers, body):
        if path in self.pages or not body or not self.endpoint or self.endpoint not in path:
            page = self.pages.get(path, self.error(404, "no such page"))
            return page if isinstance(page, Raw) or page in (DROP, SILENCE) else Raw(200, page)
        self.requests.append(body)
        self.headers.append(headers)
        self.asked.set()
        try:
            if self.typed:
                self.check_types(body, headers)
            self.check(body)
            require(self.steps or self.otherwise, "the script has ended")
        except Refusal as refusal:
            self.refused.append(str(refusal))
            return self.error(400, str(refusal))
        step = self.steps.pop(0) if self.steps else self.otherwise
        step = step(body) if callable(step) else step
        return (
            self.reply(step, body, body.get("stream") or "stream" in path) if isinstance(step, Say) else step
        )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        wire = self.server.wire
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        raw = wire.answer(self.path.partition("?")[0], {k.lower(): v for k, v in self.headers.items()}, body)
        if raw is SILENCE:
            wire.closing.wait()
        if raw is SILENCE or raw is DROP:
            self.close_connection = True
            return
        data = raw.body if isinstance(raw.body, str | bytes) else json.dumps(raw.body)
        data = data.encode() if isinstance(data, str) else data
        self.send_response(raw.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **raw.headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST
