"""Scripted loopback servers that speak a provider's own format, and refuse what the provider refuses."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from tests.support.scripted import _Server

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBzZXJ2ZXI="
THOUGHT = "Let me think."
_ids = itertools.count(1)


@dataclass
class Say:
    """A reply in no format. `end` is `stop`, `length`, or None for a stream that just ends."""

    text: str = ""
    cells: tuple = ()
    end: str | None = "stop"
    thinks: bool = False
    read: int = 1000
    cached: int = 0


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
    return Raw(
        200, "".join(f"data: {json.dumps(i)}\n\n" for i in items), {"Content-Type": "text/event-stream"}
    )


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


class Wire:
    """A step of the script is a `Say`, a `Raw`, `DROP` or `SILENCE`. `pages` answers other paths."""

    suffix = ""
    overflow = ""

    def __init__(self):
        self.requests, self.headers, self.steps, self.pages = [], [], [], {}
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

    def answer(self, path, headers, body):
        if path in self.pages or not ({"messages", "contents", "input"} & set(body)):
            page = self.pages.get(path, self.error(404, "no such page"))
            return page if isinstance(page, Raw) or page in (DROP, SILENCE) else Raw(200, page)
        self.requests.append(body)
        self.headers.append(headers)
        self.asked.set()
        try:
            self.check(body)
            require(self.steps, "the script has ended")
        except Refusal as refusal:
            return self.error(400, str(refusal))
        step = self.steps.pop(0)
        return self.reply(step, body.get("stream") or "stream" in path) if isinstance(step, Say) else step


class OpenAI(Wire):
    suffix = "/v1"
    overflow = "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."

    def check(self, body):
        waiting, last = [], None
        for message in body["messages"]:
            if message["role"] == "tool":
                require(waiting and waiting.pop(0) == message["tool_call_id"], "a result has no call")
                require("image_url" not in json.dumps(message), "images are for user messages")
            else:
                require(not waiting, "a call has no result")
                require(message["role"] != last, "roles must alternate")
                waiting = [call["id"] for call in message.get("tool_calls") or ()]
                require(message.get("content") or waiting, "a message is empty")
            last = message["role"]
        require(not waiting, "a call has no result")

    def reply(self, say, stream):
        calls = [("ipython", json.dumps({"code": cell}), f"call_{next(_ids)}") for cell in say.cells]
        return self.with_calls(say, calls, stream)

    def with_calls(self, say, calls, stream=False):
        calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for n, a, i in calls]
        usage = {"prompt_tokens": say.read, "completion_tokens": 10, "total_tokens": say.read + 10}
        usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
        head = {"id": "x", "created": 0, "model": "m"}
        if not stream:
            message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None}
            choice = {"index": 0, "message": message, "finish_reason": say.end}
            return Raw(200, {**head, "object": "chat.completion", "choices": [choice], "usage": usage})
        deltas = [{"role": "assistant", "content": half} for half in halves(say.text)]
        for index, call in enumerate(calls):
            deltas.append({"tool_calls": [{**call, "index": index, "function": {"name": "ipython"}}]})
            for half in halves(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if say.end:
            chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": say.end}]})
            chunks.append({"choices": [], "usage": usage})
        return events({**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks)


class Responses(Wire):
    """OpenAI's newer format, to which litellm turns when a recent GPT model both thinks and has tools."""

    suffix = "/v1"

    def check(self, body):
        calls, results = (
            [item["call_id"] for item in body["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        require(calls == results, "No tool output found for function call")

    def reply(self, say, stream):
        output = [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
        ] * say.thinks
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            output.append({"type": "message", "id": "m", "role": "assistant", "content": content})
        for cell in say.cells:
            call = {"type": "function_call", "id": f"fc_{next(_ids)}", "call_id": f"call_{next(_ids)}"}
            output.append({**call, "name": "ipython", "arguments": json.dumps({"code": cell})})
        status = "incomplete" if say.end == "length" else "completed"
        output = [{**item, "status": status} for item in output]
        whole = {"id": "resp", "object": "response", "created_at": 0, "model": "gpt-5.6", "status": status}
        whole["usage"] = {"input_tokens": say.read, "output_tokens": 10, "total_tokens": say.read + 10}
        whole["incomplete_details"] = {"reason": "max_output_tokens"} if say.end == "length" else None
        if not stream:
            return Raw(200, {**whole, "output": output})
        items = [{"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}]
        for index, item in enumerate(output):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            items.append({"type": "response.output_item.added", **at, "item": {**item, "arguments": ""}})
            if item["type"] == "message":
                items.append({"type": "response.output_text.delta", **at, "delta": say.text})
            if item["type"] == "function_call":
                items.append(
                    {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
                )
            items.append({"type": "response.output_item.done", **at, "item": item})
        last = [{"type": f"response.{status}", "response": {**whole, "output": output}}] * bool(say.end)
        return events(items + last)


class Anthropic(Wire):
    overflow = "prompt is too long: 210000 tokens > 200000 maximum"

    def __init__(self):
        super().__init__()
        self.signed = set()

    def check(self, body):
        waiting = []
        require(body["messages"][0]["role"] == "user", "the first message must be the user's")
        require(json.dumps(body).count('"cache_control"') <= 4, "too many cache markers")
        if budget := body.get("thinking", {}).get("budget_tokens"):
            require(1024 <= budget < body["max_tokens"], "max_tokens must be greater than budget_tokens")
        for message in body["messages"]:
            blocks = message["content"]
            require(blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"), "empty text")
            results = [block.get("tool_use_id") for block in blocks]
            require(results[: len(waiting)] == waiting, "tool_use ids were found without tool_result blocks")
            require(not any(results[len(waiting) :]), "unexpected tool_use_id")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            require(not waiting or body.get("tools"), "tool_use needs tools")
            thoughts = [(b["thinking"], b.get("signature")) for b in blocks if b["type"] == "thinking"]
            expected = [(THOUGHT, SIGNATURE)] if self.signed & set(waiting) else []
            require(thoughts == expected, "a thinking block was lost or changed")
        require(not waiting, "tool_use ids were found without tool_result blocks")

    def reply(self, say, stream):
        blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}] * say.thinks
        blocks += [{"type": "text", "text": say.text}] * bool(say.text)
        for cell in say.cells:
            blocks.append({"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": "ipython"})
            blocks[-1]["input"] = {"code": cell}
            self.signed |= {blocks[-1]["id"]} if say.thinks else set()
        end = "max_tokens" if say.end == "length" else "tool_use" if say.cells else "end_turn"
        usage = {"input_tokens": say.read - say.cached, "cache_read_input_tokens": say.cached}
        usage["output_tokens"] = 10
        message = {"id": "msg", "type": "message", "role": "assistant", "model": "claude", "usage": usage}
        if not stream:
            return Raw(200, {**message, "content": blocks, "stop_reason": end})
        items = [{"type": "message_start", "message": {**message, "content": []}}]
        for index, block in enumerate(blocks):
            kind = block["type"]
            if kind == "tool_use":
                start, pieces = {**block, "input": {}}, halves(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            else:
                start = {"type": kind, kind: ""}
                deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
                deltas += [{"type": "signature_delta", "signature": SIGNATURE}] * (kind == "thinking")
            items.append({"type": "content_block_start", "index": index, "content_block": start})
            items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            items.append({"type": "content_block_stop", "index": index})
        if say.end:
            items.append({"type": "message_delta", "delta": {"stop_reason": end}, "usage": usage})
            items.append({"type": "message_stop"})
        return events(items)


class Gemini(Wire):
    suffix = "/v1beta"
    overflow = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."

    def __init__(self):
        super().__init__()
        self.signed = set()

    def check(self, body):
        waiting = 0
        for content in body["contents"]:
            parts = content["parts"]
            results = sum("function_response" in part or "functionResponse" in part for part in parts)
            require(parts and results == waiting, "function responses must match the function calls")
            calls = [part for part in parts if "function_call" in part or "functionCall" in part]
            if waiting := len(calls):
                code = (calls[0].get("function_call") or calls[0]["functionCall"])["args"]["code"]
                signature = calls[0].get("thoughtSignature")
                require(signature, "Function call is missing a thought_signature")
                require((signature == SIGNATURE) == (code in self.signed), "Corrupted thought signature")
        require(not waiting, "function responses must match the function calls")

    def reply(self, say, stream):
        calls = [{"functionCall": {"name": "ipython", "args": {"code": cell}}} for cell in say.cells]
        if calls:
            calls[0]["thoughtSignature"] = SIGNATURE
            self.signed.add(say.cells[0])
        parts = (
            [{"text": THOUGHT, "thought": True}] * say.thinks + [{"text": say.text}] * bool(say.text) + calls
        )
        usage = {
            "promptTokenCount": say.read,
            "cachedContentTokenCount": say.cached,
            "candidatesTokenCount": 10,
        }
        usage["totalTokenCount"] = say.read + 10
        end = {"finishReason": "MAX_TOKENS" if say.end == "length" else "STOP"}

        def chunk(parts, **more):
            return {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **more}]}

        if not stream:
            return Raw(200, chunk(parts, **end) | {"usageMetadata": usage})
        last = [chunk([{"text": ""}], **end) | {"usageMetadata": usage}] * bool(say.end)
        return events([chunk([part]) for part in parts] + last)


class Ollama(Wire):
    overflow = "the input length exceeds the context length"

    def error(self, status, message, **headers):
        return Raw(status, {"error": message}, headers)

    def check(self, body):
        calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
        require(all(isinstance(call["function"]["arguments"], dict) for call in calls), "cannot unmarshal")

    def reply(self, say, stream):
        calls = [{"function": {"name": "ipython", "arguments": {"code": cell}}} for cell in say.cells]
        message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
        head = {"model": "m", "created_at": "2026-01-01T00:00:00Z"}
        end = {**head, "done": True, "done_reason": say.end, "prompt_eval_count": say.read, "eval_count": 10}
        if not stream:
            return Raw(200, {**end, "message": message})
        lines = [{**head, "message": message, "done": False}]
        lines += [{**end, "message": {"role": "assistant", "content": ""}}] * bool(say.end)
        return Raw(200, "".join(json.dumps(line) + "\n" for line in lines))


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
