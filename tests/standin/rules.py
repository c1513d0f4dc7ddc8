"""Reading a request as strictly as the real providers do."""

import base64
import hashlib
import io
import json
import re

import PIL.Image
from jsonschema import Draft202012Validator

from callboard.messages.chat import ChatMessage, Image, ToolCall

_DRAFT_2020 = Draft202012Validator(Draft202012Validator.META_SCHEMA)


class Invalid(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Invalid(complaint)


def seal(wire, thinking):
    return hashlib.sha256(f"{wire}:{thinking}".encode()).hexdigest()


def prefix_of(body, count):
    """What Claude binds a block of thinking to: the prompt, the tools and the first `count` messages."""

    def unmarked(value):
        if isinstance(value, dict):
            return {name: unmarked(item) for name, item in value.items() if name != "cache_control"}
        return [unmarked(item) for item in value] if isinstance(value, list) else value

    return seal("prefix", json.dumps(unmarked([body.get("system"), body.get("tools"), body["messages"][:count]])))


def read(request):
    """Fills in `messages` and `tools`, or raises Invalid."""
    body = request.body
    require(body.get("tools") != [], "tools must not be empty")
    require(body.get("tool_choice") in (None, "auto", {"type": "auto"}), "tool_choice cannot be forced")
    for tool in body.get("tools", ()):
        tool = tool["function"] if request.wire == "chat" else tool
        schema = tool["input_schema" if request.wire == "messages" else "parameters"]
        require(re.fullmatch(r"[\w-]{1,64}", tool["name"], re.ASCII), f"illegal tool name {tool['name']}")
        require(tool["name"] not in request.tools, "tool names must be unique")
        require(schema.get("type") == "object" and "properties" in schema, "object schema missing properties")
        require(not {"anyOf", "oneOf", "allOf", "$ref"} & set(schema), "no combinator at the top level")
        if request.wire == "messages":
            require(_DRAFT_2020.is_valid(schema), "JSON schema is invalid. It must match JSON Schema draft 2020-12")
        request.tools[tool["name"]] = schema
    reader = {"chat": _chat, "responses": _responses, "messages": _messages}[request.wire]
    request.messages = list(reader(body))
    seen, waiting = set(), set()
    for message in request.messages:
        if message.role == "tool":
            require(message.call_id in waiting, f"result {message.call_id} has no call")
            waiting.remove(message.call_id)
            continue
        require(not waiting, f"calls {waiting} have no result")
        for call in message.tool_calls:
            require(re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII), f"illegal id {call.id!r}")
            require(re.fullmatch(r"[\w-]{1,64}", call.name, re.ASCII), f"illegal name {call.name!r}")
            require(call.id not in seen, f"repeated id {call.id}")
            seen.add(call.id)
            waiting.add(call.id)
    require(not waiting, f"calls {waiting} have no result")
    require(request.messages[-1].role in ("user", "tool"), "the conversation must end with the user")


def _content(content):
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    texts, images = [], []
    for part in content:
        if part["type"] in ("text", "input_text", "output_text"):
            require(part["text"].strip(), "text content blocks must be non-empty")
            texts.append(part["text"])
            continue
        if part["type"] == "image":
            kind, data = part["source"]["media_type"], part["source"]["data"]
        else:
            url = part["image_url"] if part["type"] == "input_image" else part["image_url"]["url"]
            kind, data = url.removeprefix("data:").split(";base64,")
        require(kind in ("image/png", "image/jpeg", "image/gif", "image/webp"), "unsupported image")
        images.append(Image(data=base64.b64decode(data, validate=True), media_type=kind))
        if part["type"] == "image" and images[-1].data.startswith(b"\x89PNG\r\n"):
            longest = max(PIL.Image.open(io.BytesIO(images[-1].data)).size)
            require(longest <= 8000, "At least one of the image dimensions exceed max allowed size: 8000 pixels")
    require(texts or images, "content must not be empty")
    return {"text": "\n\n".join(texts), "images": tuple(images)}


def _call(call_id, function):
    arguments = json.loads(function["arguments"])
    require(isinstance(arguments, dict), "arguments must be a JSON object")
    return ToolCall(id=call_id, name=function["name"], arguments=arguments)


def _chat(body):
    for message in body["messages"]:
        known = {"role", "content", "tool_calls", "tool_call_id", "reasoning", "reasoning_content", "reasoning_details"}
        require(set(message) <= known, f"unknown fields {set(message) - known}")
        require(message.get("tool_calls") != [], "tool_calls must not be empty")
        calls = tuple(_call(call["id"], call["function"]) for call in message.get("tool_calls", ()))
        content = {} if calls and message["content"] is None else _content(message["content"])
        require(message["role"] == "user" or not content.get("images"), "only a user message can hold an image")
        yield ChatMessage(
            role=message["role"],
            tool_calls=calls,
            call_id=message.get("tool_call_id"),
            thinking=message.get("reasoning_content") or message.get("reasoning", ""),
            **content,
        )


def _responses(body):
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
    if "instructions" in body:
        yield ChatMessage.system(body["instructions"])
    said, previous = None, None
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "function_call_output" or item.get("role") == "user":
            require(previous != "reasoning", "reasoning was provided without its required following item")
            if said:
                yield ChatMessage(role="assistant", **said)
            said = None
            if kind == "message":
                yield ChatMessage(role="user", **_content(item["content"]))
            else:
                yield ChatMessage(role="tool", call_id=item["call_id"], **_content(item["output"]))
        else:
            said = said or {"text": "", "thinking": "", "tool_calls": []}
            if kind == "reasoning":
                text = "".join(part["text"] for part in item["summary"])
                require(item["encrypted_content"] == seal("responses", text), "reasoning could not be verified")
                said["thinking"] += text
            elif kind == "function_call":
                said["tool_calls"].append(_call(item["call_id"], item))
            else:
                said["text"] += _content(item["content"])["text"]
            require("id" not in item or said["thinking"], "an item was provided without its reasoning")
        previous = kind
    if said:
        yield ChatMessage(role="assistant", **said)


def _messages(body):
    budget = body.get("thinking", {}).get("budget_tokens")
    require(body["max_tokens"] > 0, "max_tokens must be positive")
    require(budget is None or 1024 <= budget < body["max_tokens"], "budget_tokens is out of range")
    require(budget is None or "temperature" not in body, "temperature cannot be set with thinking")
    if "system" in body:
        yield ChatMessage(role="system", **_content(body["system"]))
    for place, message in enumerate(body["messages"]):
        require(message["role"] == ("user", "assistant")[place % 2], "roles must alternate")
        require(message["content"], "content must not be empty")
        require("thinking" not in message["content"][-1]["type"], "the final block cannot be thinking")
        thinking, calls, rest = "", [], []
        for block in message["content"]:
            if block["type"] == "tool_result":
                require(not rest, "tool_result blocks must come first")
                error = block.get("is_error", False)
                yield ChatMessage(
                    role="tool", call_id=block["tool_use_id"], is_error=error, **_content(block["content"])
                )
            elif block["type"] == "tool_use":
                calls.append(ToolCall(id=block["id"], name=block["name"], arguments=block["input"]))
            elif block["type"] == "thinking":
                signature, _, prefix = block["signature"].partition(":")
                require(signature == seal("messages", block["thinking"]), "Invalid `signature` in `thinking` block")
                require(
                    not prefix or prefix == prefix_of(body, place), "The block is bound to a different conversation"
                )
                thinking += block["thinking"]
            elif block["type"] != "redacted_thinking":
                rest.append(block)
        if rest or calls:
            content = _content(rest) if rest else {}
            yield ChatMessage(role=message["role"], thinking=thinking, tool_calls=tuple(calls), **content)
