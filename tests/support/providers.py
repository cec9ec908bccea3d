"""Scripted loopback servers that speak a provider's own format, and refuse what the provider refuses.

Each holds a request to the types of the provider's SDK, and then to rules whose source is named beside them.
"""

import hashlib
import json
import re

from tests.support.wire import THOUGHT, Raw, Wire, events, fault, halves, numbers, require


def _unmarked(value):
    """Cache markers may come and go, and a string stands for one block of text."""
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("content"), str):
        value = {**value, "content": [{"type": "text", "text": value["content"]}]}
    return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}


def _digest(before, value):
    return hashlib.sha256((before + json.dumps(value, sort_keys=True)).encode()).hexdigest()


class Anthropic(Wire):
    endpoint = "/v1/messages"
    overflow = "prompt is too long: 210000 tokens > 200000 maximum"

    def __init__(self):
        super().__init__()
        self.signed = {}  # signature -> the reply's blocks, and the digest of all that came before it
        self.pages["/v1/messages/count_tokens"] = {"input_tokens": 1000}

    def error(self, status, message, **headers):
        kind = "invalid_request_error" if status == 400 else "api_error"
        return Raw(status, {"type": "error", "error": {"type": kind, "message": message}}, headers)

    def check_types(self, body, headers):
        require("anthropic-version" in headers, "anthropic-version: header is required")
        if "anthropic-beta" in headers:
            from anthropic.types.beta.message_create_params import MessageCreateParams
        else:
            from anthropic.types.message_create_params import MessageCreateParams
        # The SDK no longer has `temperature`, which only older models take.
        body = {key: value for key, value in body.items() if key != "temperature"}
        self.conforms(body, "messages", lambda part: fault(part, MessageCreateParams))

    def check(self, body):
        self._check_settings(body)
        # platform.claude.com/docs: "Handle tool calls", and "Prompt caching"
        require(body["messages"][0]["role"] == "user", "the first message must be the user's")
        require(json.dumps(body).count('"cache_control"') <= 4, "too many cache markers")
        waiting = []
        for message, before in self._with_prefixes(body)[:-1]:
            blocks = message["content"]
            require(blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"), "empty text")
            results = [block.get("tool_use_id") for block in blocks]
            require(results[: len(waiting)] == waiting, "tool_use ids were found without tool_result blocks")
            require(not any(results[len(waiting) :]), "unexpected tool_use_id")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            require(not waiting or body.get("tools"), "tool_use needs tools")
            # platform.claude.com/docs/en/build-with-claude/preserved-thinking
            for thought in (block for block in blocks if block["type"] == "thinking"):
                invalid = "Invalid `signature` in `thinking` block"
                require(thought.get("signature") in self.signed, invalid)
                written, prefix = self.signed[thought["signature"]]
                require(blocks == written or not self.typed, "`thinking` blocks cannot be modified")
                if self._version(body) >= (5, 1):
                    require(prefix == before, f"{invalid}. The block is bound to a different conversation.")
        require(not waiting, "tool_use ids were found without tool_result blocks")

    def _version(self, body):
        found = re.search(r"claude-[a-z]+-(\d)(?:-(\d)\b)?", body["model"])
        return (int(found[1]), int(found[2] or 0)) if found else (4, 6)

    def _check_settings(self, body):
        # platform.claude.com/docs: "Extended thinking", and "Adaptive thinking"
        thinking, version = body.get("thinking", {}), self._version(body)
        kind = thinking.get("type")
        refused = {"adaptive": version < (4, 6), "enabled": version > (4, 6), "disabled": version > (5, 0)}
        require(not refused.get(kind), f'"thinking.type.{kind}" is not supported for this model.')
        if body.get("temperature", 1) != 1:
            require(version <= (4, 6), "`temperature` is deprecated for this model.")
            require(
                kind in (None, "disabled"), "`temperature` may only be set to 1 when thinking is enabled."
            )
        if kind == "enabled":
            budget = thinking["budget_tokens"]
            require(1024 <= budget < body["max_tokens"], "max_tokens must be greater than budget_tokens")

    def _with_prefixes(self, body):
        """Each message with the digest of what is before it, and then the digest of all."""
        before, found = _digest("", _unmarked([body.get("system"), body.get("tools")])), []
        for message in _unmarked(body["messages"]):
            found.append((message, before))
            before = _digest(before, [block for block in message["content"] if block["type"] != "thinking"])
        return [*found, (None, before)]

    def reply(self, say, body, stream):
        def thought():
            return [{"type": "thinking", "thinking": THOUGHT, "signature": self.sign()}] if say.thinks else []

        blocks = thought() + [{"type": "text", "text": say.text}] * bool(say.text)
        for number, (name, arguments) in enumerate(say.calls):
            if number and say.thinks and self._version(body) >= (4, 6):
                blocks += [*thought(), {"type": "text", "text": "And then."}]
            blocks.append(
                {"type": "tool_use", "id": f"toolu_{next(numbers)}", "name": name, "input": arguments}
            )
        prefix = self._with_prefixes(body)[-1][1]
        self.signed |= {block["signature"]: (blocks, prefix) for block in blocks if "signature" in block}
        ends = {"length": "max_tokens", "stop": "tool_use" if say.calls else "end_turn"}
        end = {"stop_reason": ends.get(say.end, say.end), "stop_sequence": None}
        usage = {"input_tokens": say.read - say.cached, "cache_read_input_tokens": say.cached}
        message = {
            "id": f"msg_{next(numbers)}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
        }
        if not stream:
            return Raw(200, {**message, "content": blocks, **end, "usage": usage | {"output_tokens": 10}})
        message |= {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        items = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, block in enumerate(blocks):
            kind = block["type"]
            if kind == "tool_use":
                start, pieces = {**block, "input": {}}, halves(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            else:
                start = {"type": kind, kind: ""}
                deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            items.append({"type": "content_block_start", "index": index, "content_block": start})
            items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            items.append({"type": "content_block_stop", "index": index})
        if say.end:
            items.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": 10}})
            items.append({"type": "message_stop"})
        return events(items)


class Responses(Wire):
    suffix = "/v1"
    endpoint = "/v1/responses"
    overflow = "Your input exceeds the context window of this model."

    def __init__(self):
        super().__init__()
        self.written = {}  # an item's id -> the item, and the id of the reasoning before it

    def check_types(self, body, headers):
        from openai.types.responses.response_create_params import ResponseCreateParams

        self.conforms(body, "input", lambda part: fault(part, ResponseCreateParams))

    def check(self, body):
        items = body["input"]
        calls, results = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        require(calls == results, "No tool output found for function call")
        # developers.openai.com/api/docs/guides/reasoning, and the SDK's note on `phase`
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens: integer below minimum value")
        thinks = (body.get("reasoning") or {}).get("effort") != "none"
        require("temperature" not in body or not thinks, "Unsupported parameter: 'temperature'")
        sent = {item.get("id") for item in items}
        for item in items:
            if item.get("type") == "reasoning":
                verified = item.get("encrypted_content") in self.signatures
                require(verified, "The encrypted content could not be verified.")
            if item.get("id") in self.written:
                written, reasoning = self.written[item["id"]]
                require(reasoning in sent | {None}, "Item was provided without its required 'reasoning' item")
                require(item.get("phase") == written.get("phase"), "An assistant message lost its phase")

    def _output(self, say):
        output = []
        if say.thinks:
            thought = {"type": "reasoning", "id": f"rs_{next(numbers)}", "encrypted_content": self.sign()}
            output.append({**thought, "summary": [{"type": "summary_text", "text": THOUGHT}]})
        if say.text:
            message = {"type": "message", "id": f"msg_{next(numbers)}", "role": "assistant"}
            message["phase"] = "commentary" if say.calls else "final_answer"
            output.append(
                {**message, "content": [{"type": "output_text", "text": say.text, "annotations": []}]}
            )
        for name, arguments in say.calls:
            call = {"type": "function_call", "id": f"fc_{next(numbers)}", "call_id": f"call_{next(numbers)}"}
            output.append({**call, "name": name, "arguments": json.dumps(arguments)})
        output = [{**item, "status": "incomplete" if say.end == "length" else "completed"} for item in output]
        self.written |= {item["id"]: (item, output[0]["id"] if say.thinks else None) for item in output}
        return output

    def reply(self, say, body, stream):
        output, status = (
            self._output(say),
            {"length": "incomplete", "stop": "completed"}.get(say.end, say.end),
        )
        whole = {"id": f"resp_{next(numbers)}", "object": "response", "created_at": 0, "model": body["model"]}
        whole |= {"status": status, "error": None}
        whole["usage"] = {"input_tokens": say.read, "output_tokens": 10, "total_tokens": say.read + 10}
        whole["usage"]["input_tokens_details"] = {"cached_tokens": say.cached}
        whole["incomplete_details"] = {"reason": "max_output_tokens"} if say.end == "length" else None
        if not stream:
            return Raw(200, {**whole, "output": output})
        items = [{"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}]
        for index, item in enumerate(output):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
            items.append({"type": "response.output_item.added", **at, "item": item | empty})
            if item["type"] == "message":
                items += [{"type": "response.output_text.delta", **at, "delta": h} for h in halves(say.text)]
            if item["type"] == "function_call":
                items.append(
                    {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
                )
            items.append({"type": "response.output_item.done", **at, "item": item})
        last = [{"type": f"response.{status}", "response": {**whole, "output": output}}] * bool(say.end)
        return events(items + last)


class OpenAI(Wire):
    """Chat Completions. The other providers that speak it name what they add to OpenAI's types."""

    suffix = "/v1"
    endpoint = "/chat/completions"
    overflow = "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."
    added = ()
    thinks_in = None  # the key of a message that holds its thinking

    def check_types(self, body, headers):
        self.conforms(body, "messages", self.fault)

    def fault(self, body):
        from openai.types.chat.completion_create_params import CompletionCreateParams

        own = (self.thinks_in, *self.added)
        messages = [{k: v for k, v in message.items() if k not in own} for message in body["messages"]]
        body = {key: value for key, value in body.items() if key not in self.added}
        return fault({**body, "messages": messages}, CompletionCreateParams)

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
            self.check_message(message, last, body)
            last = message["role"]
        require(not waiting, "a call has no result")
        # OpenAI's own words, for the models that think unless told not to
        if body["model"].startswith("gpt-5.6") and body.get("tools"):
            require(
                body.get("reasoning_effort") == "none",
                f"Function tools with reasoning_effort are not supported for {body['model']} in "
                "/v1/chat/completions. To use function tools, use /v1/responses "
                "or set reasoning_effort to 'none'.",
            )

    def check_message(self, message, last, body):
        pass

    def thinking(self, say, stream):
        """The parts of a message that hold its thinking."""
        if not (say.thinks and self.thinks_in):
            return []
        thought = f"{THOUGHT} {self.sign()}"
        return [{self.thinks_in: part} for part in (halves(thought) if stream else [thought])]

    def usage(self, say):
        usage = {"prompt_tokens": say.read, "completion_tokens": 10, "total_tokens": say.read + 10}
        return usage | {"prompt_tokens_details": {"cached_tokens": say.cached}}

    def reply(self, say, body, stream):
        calls = [(name, json.dumps(arguments), f"c{next(numbers):08}") for name, arguments in say.calls]
        return self.with_calls(say, calls, stream)

    def with_calls(self, say, calls, stream=False):
        calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for n, a, i in calls]
        head, deltas = {"id": "x", "created": 0, "model": "m"}, self.thinking(say, stream)
        if not stream:
            message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None}
            choice = {"index": 0, "message": message | dict(*deltas), "finish_reason": say.end}
            return Raw(
                200, {**head, "object": "chat.completion", "choices": [choice], "usage": self.usage(say)}
            )
        deltas += [{"role": "assistant", "content": half} for half in halves(say.text)]
        for index, call in enumerate(calls):
            named = {"name": call["function"]["name"]}
            deltas.append({"tool_calls": [{**call, "index": index, "function": named}]})
            for half in halves(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if say.end:
            chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": say.end}]})
            chunks.append({"choices": [], "usage": self.usage(say)})
        return events({**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks)


class VLLM(OpenAI):
    """docs.vllm.ai: "Reasoning Outputs"."""

    added = ("chat_template_kwargs", "reasoning_content")
    thinks_in = "reasoning"


class DeepSeek(OpenAI):
    suffix = ""
    added = ("thinking",)
    thinks_in = "reasoning_content"

    def check_message(self, message, last, body):
        # api-docs.deepseek.com/guides/thinking_mode
        if (
            message["role"] == "assistant"
            and body.get("tools")
            and body.get("thinking") != {"type": "disabled"}
        ):
            complaint = "The `reasoning_content` in the thinking mode must be passed back to the API."
            require("reasoning_content" in message, complaint)


class Groq(OpenAI):
    thinks_in = "reasoning"
    tokens_a_minute = None

    def fault(self, body):
        from groq.types.chat.completion_create_params import CompletionCreateParams

        # The SDK adds `stream` itself, and console.groq.com/docs/api-reference has `stream_options`.
        return fault({k: v for k, v in body.items() if not k.startswith("stream")}, CompletionCreateParams)

    def answer(self, path, headers, body):
        # console.groq.com/docs/rate-limits. The output limit counts as if it were spent.
        wanted = len(json.dumps(body)) // 4 + body.get("max_tokens", 0)
        if wanted <= (self.tokens_a_minute or wanted):
            return super().answer(path, headers, body)
        words = f"on tokens per minute (TPM): Limit {self.tokens_a_minute}, Requested {wanted}"
        self.refused.append(words)
        return self.error(413, f"Request too large for model `{body['model']}` {words}")


class Mistral(OpenAI):
    def fault(self, body):
        from mistralai.client.models import ChatCompletionRequest

        ChatCompletionRequest.model_validate(body, extra="forbid")

    def check_message(self, message, last, body):
        # `MistralRequestValidator` in github.com/mistralai/mistral-common
        require((last, message["role"]) != ("tool", "user"), "Unexpected role 'user' after role 'tool'")
        for call in message.get("tool_calls") or ():
            complaint = f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            require(re.fullmatch("[A-Za-z0-9]{9}", call["id"]), complaint)


class OpenRouter(OpenAI):
    """openrouter.ai/docs: "Reasoning Tokens", and "Usage Accounting"."""

    def fault(self, body):
        from openrouter.components import ChatRequest

        ChatRequest.model_validate(body, extra="forbid")

    def check_message(self, message, last, body):
        for detail in message.get("reasoning_details", ()):
            whole = detail.get("text") == THOUGHT and detail.get("signature") in self.signatures
            require(whole, "Invalid `signature` in `thinking` block")

    def thinking(self, say, stream):
        if not say.thinks:
            return []
        head = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        parts = [{"text": half} for half in halves(THOUGHT)] + [{"signature": self.sign()}]
        parts = parts if stream else [{"text": THOUGHT, "signature": self.signatures[-1]}]
        return [{"reasoning": part.get("text"), "reasoning_details": [head | part]} for part in parts]

    def usage(self, say):
        return super().usage(say) | {"cost": 0.00125}


class Gemini(Wire):
    suffix = "/v1beta"
    endpoint = "enerateContent"
    overflow = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."

    def __init__(self):
        super().__init__()
        self.signed = {}  # the arguments of a reply's first call -> its signatures

    def check_types(self, body, headers):
        self.conforms(body, "contents", self.fault)

    def fault(self, body):
        from google.genai import types

        kinds = {"contents": types.Content, "tools": types.Tool, "toolConfig": types.ToolConfig}
        kinds |= {"generationConfig": types.GenerationConfig, "system_instruction": types.Content}
        for key, value in body.items():
            require(key in kinds, f'Unknown name "{key}"')
            for item in value if isinstance(value, list) else [value]:
                kinds[key].model_validate_json(json.dumps(item))

    def check(self, body):
        # ai.google.dev/gemini-api/docs/thought-signatures
        waiting = 0
        for content in body["contents"]:
            parts = content["parts"]
            results = sum("function_response" in part or "functionResponse" in part for part in parts)
            require(parts and results == waiting, "function responses must match the function calls")
            calls = [part for part in parts if "function_call" in part or "functionCall" in part]
            if waiting := len(calls):
                arguments = (calls[0].get("function_call") or calls[0]["functionCall"])["args"]
                require(
                    signature := calls[0].get("thoughtSignature"),
                    "Function call is missing a thought_signature",
                )
                own = self.signed.get(json.dumps(arguments))
                require(
                    signature in own if own else signature not in self.signatures, "a signature has changed"
                )
        require(not waiting, "function responses must match the function calls")

    def reply(self, say, body, stream):
        calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
        if calls:
            calls[0]["thoughtSignature"] = self.sign()
            self.signed.setdefault(json.dumps(say.calls[0][1]), []).append(self.signatures[-1])
        parts = (
            [{"text": THOUGHT, "thought": True}] * say.thinks + [{"text": say.text}] * bool(say.text) + calls
        )
        usage = {"promptTokenCount": say.read, "cachedContentTokenCount": say.cached}
        usage |= {"candidatesTokenCount": 10, "totalTokenCount": say.read + 10}
        end = {"finishReason": {"length": "MAX_TOKENS", "stop": "STOP"}.get(say.end, say.end)}

        def chunk(parts, **more):
            content = {"content": {"role": "model", "parts": parts}} if parts else {}
            return {"candidates": [{**content, "index": 0, **more}]}

        if not stream:
            return Raw(200, chunk(parts, **end) | {"usageMetadata": usage})
        last = chunk([{"text": ""}] * (say.end in ("stop", "length")), **end) | {"usageMetadata": usage}
        return events([chunk([part]) for part in parts] + [last] * bool(say.end))


class Ollama(Wire):
    endpoint = "/api/chat"
    overflow = "the input length exceeds the context length"

    def __init__(self):
        super().__init__()
        self.pages["/api/version"] = {"version": "0.20.0"}

    def error(self, status, message, **headers):
        return Raw(status, {"error": message}, headers)

    def check_types(self, body, headers):
        from ollama._types import ChatRequest

        self.conforms(body, "messages", ChatRequest.model_validate)

    def check(self, body):
        calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
        require(all(isinstance(call["function"]["arguments"], dict) for call in calls), "cannot unmarshal")

    def reply(self, say, body, stream):
        calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in say.calls]
        message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
        message |= {"thinking": f"{THOUGHT} {self.sign()}"} if say.thinks else {}
        head = {"model": "m", "created_at": "2026-01-01T00:00:00Z"}
        end = {**head, "done": True, "done_reason": say.end, "prompt_eval_count": say.read, "eval_count": 10}
        if not stream:
            return Raw(200, {**end, "message": message})
        lines = [{**head, "message": message, "done": False}]
        lines += [{**end, "message": {"role": "assistant", "content": ""}}] * bool(say.end)
        return Raw(200, "".join(json.dumps(line) + "\n" for line in lines))
