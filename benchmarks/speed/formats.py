"""A scripted message in each provider's format: whole, and as the events of a stream."""

import itertools
import json
from typing import Any

Json = dict[str, Any]
_ids = itertools.count()


def chat(message: Json, read: int) -> tuple[Json, list[Json]]:
    """No agent here asks for a stream of this one."""
    reason = "tool_calls" if "tool_calls" in message else "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    usage = {"prompt_tokens": read, "completion_tokens": 20, "total_tokens": read + 20}
    head = {"id": "s", "object": "chat.completion", "created": 0, "model": "scripted"}
    return {**head, "choices": [choice], "usage": usage}, []


def messages(message: Json, read: int) -> tuple[Json, list[Json]]:
    if calls := message.get("tool_calls"):
        name, arguments = calls[0]["function"]["name"], calls[0]["function"]["arguments"]
        start = {"type": "tool_use", "id": calls[0]["id"], "name": name, "input": {}}
        block, delta = (
            start | {"input": json.loads(arguments)},
            {"type": "input_json_delta", "partial_json": arguments},
        )
    else:
        start = {"type": "text", "text": ""}
        block, delta = (
            start | {"text": message["content"]},
            {"type": "text_delta", "text": message["content"]},
        )
    usage = {"input_tokens": 1, "cache_read_input_tokens": read, "output_tokens": 20}
    head = {
        "id": f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "usage": usage,
    }
    end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    return head | end | {"content": [block]}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(message: Json, read: int) -> tuple[Json, list[Json]]:
    if calls := message.get("tool_calls"):
        item = {
            "type": "function_call",
            "id": f"fc_{next(_ids)}",
            "call_id": calls[0]["id"],
            **calls[0]["function"],
        }
    else:
        text = {"type": "output_text", "text": message["content"], "annotations": []}
        item = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": [text]}
    usage = {"input_tokens": read, "output_tokens": 20, "total_tokens": read + 20}
    usage_details = {"input_tokens_details": {"cached_tokens": read}}
    whole = {
        "id": f"resp_{next(_ids)}",
        "status": "completed",
        "output": [item],
        "usage": usage | usage_details,
    }
    return whole, [
        {"type": "response.created", "response": {"id": whole["id"]}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


WRITERS = {"/v1/chat/completions": chat, "/v1/messages": messages, "/v1/responses": responses}
