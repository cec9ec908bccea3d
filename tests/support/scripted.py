"""A scripted model: an OpenAI-compatible server on loopback that answers what a test tells it to."""

import itertools
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count(1)
_STARTER_RULE = "The rules:\n- Never weaken, skip or delete a test"  # as only the judge is told it


def code(*cells):
    """A reply that calls `ipython` once for each cell."""
    calls = [
        {
            "id": f"call_{next(_ids)}",
            "type": "function",
            "function": {"name": "ipython", "arguments": json.dumps({"code": cell})},
        }
        for cell in cells
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Asked(dict):
    """A request's body, with what tests usually want from it."""

    headers = None

    @property
    def system(self):
        return "\n".join(text_of(m) for m in self["messages"] if m["role"] == "system")

    @property
    def task(self):
        return next(text_of(m) for m in self["messages"] if m["role"] == "user")

    @property
    def last(self):
        """All that was said since the model's previous reply."""
        recent = itertools.takewhile(
            lambda m: m["role"] not in ("assistant", "system"), self["messages"][::-1]
        )
        return "\n".join(text_of(m) for m in list(recent)[::-1])

    @property
    def text(self):
        return "\n".join(text_of(m) for m in self["messages"])

    @property
    def turn(self):
        """How many replies the conversation already holds."""
        return sum(m["role"] == "assistant" for m in self["messages"])


class ScriptedModel:
    """A reply is text, a message from `code`, an HTTP status, or a function from `Asked` to one of them.

    `script` queues replies, and `otherwise` answers when the queue is empty. Like a real provider,
    it refuses a conversation in which a call has no result.
    """

    def __init__(self):
        self.requests = []
        self.otherwise = None
        self.lenient = True  # The judge of the starter's rules passes every edit, apart from the script.
        self._queue = []
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self._open = True
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def script(self, *replies):
        self._queue.extend(replies)

    def close(self):
        if self._open:
            self._open = False
            socket.create_connection(self._server.server_address).close()  # This wakes `_accept`.
            self._accepting.join()
            self._server.server_close()

    def _accept(self):
        """`serve_forever` would notice a shutdown only at its next poll."""
        while self._open:
            self._server.handle_request()

    def answer(self, asked):
        if self.lenient and _STARTER_RULE in asked.system:
            return 200, {"role": "assistant", "content": '{"reason": "Scripted.", "breaks_rule": false}'}
        with self._lock:
            self.requests.append(asked)
            reply = self._queue.pop(0) if self._queue else self.otherwise
        calls = [c["id"] for m in asked["messages"] for c in m.get("tool_calls") or ()]
        if calls != [m["tool_call_id"] for m in asked["messages"] if m["role"] == "tool"]:
            return 400, "a tool call has no result"
        reply = reply(asked) if callable(reply) else reply
        if reply is None:
            return 400, f"the script has no reply for: {asked.last[-500:]}"
        if isinstance(reply, int):
            return reply, f"scripted status {reply}"
        if isinstance(reply, tuple):
            return reply
        return 200, {"role": "assistant", "content": reply} if isinstance(reply, str) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        import sys

        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self._send(200, json.dumps({"object": "list", "data": [{"id": "scripted", "object": "model"}]}))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/chat/completions"):
            return self._send(404, json.dumps({"error": {"message": "no such page"}}))
        asked = Asked(json.loads(body))
        asked.headers = dict(self.headers)
        status, message = self.server.model.answer(asked)
        pause = message.pop("pause", None) if status == 200 else None  # A stream's end waits for this event.
        if status != 200:
            return self._send(status, json.dumps({"error": {"message": message}}))
        limit = asked.get("max_tokens") or asked.get("max_completion_tokens") or 10**9
        usage = {
            "prompt_tokens": len(body) // 4,
            "completion_tokens": min(len(json.dumps(message)) // 4, limit),
        }
        usage["total_tokens"] = sum(usage.values())
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        head = {"id": "scripted", "created": 0, "model": asked.get("model")}
        if not asked.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return self._send(
                200, json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
            )
        text = message.get("content") or ""
        deltas = [{"reasoning_content": thought} for thought in [message.get("reasoning_content")] if thought]
        deltas += [{"role": "assistant", "content": text[at : at + 20]} for at in range(0, len(text), 20)]
        deltas += [
            {"tool_calls": [{"index": n, **call}]} for n, call in enumerate(message.get("tool_calls", ()))
        ]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage})
        lines = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        return self._send(
            200, "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]), "text/event-stream", pause
        )

    def _send(self, status, text, kind="application/json", pause=None):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if pause:
            self.wfile.write(body[: (half := body.index(b'"finish_reason"'))])
            body = body[half:]
            pause.wait(60)
        self.wfile.write(body)
