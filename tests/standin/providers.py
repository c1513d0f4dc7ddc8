"""The rules of single providers and models, beside those of their wire format."""

import itertools
import re

from tests.standin.rules import require, seal

CLAUDE = {
    "claude-haiku-4-5": {"enabled", "disabled"},
    "claude-sonnet-4-6": {"enabled", "disabled", "adaptive"},
    "claude-opus-4-8": {"disabled", "adaptive"},
    "claude-haiku-5-5": {"disabled", "adaptive"},
    "claude-sonnet-5-5": {"between_tools", "adaptive"},
    "claude-opus-5-5": {"adaptive"},
    "claude-fable-5-1": {"adaptive"},
}
"""The types of thinking that each takes. Those that take no budget take no temperature either."""


def binds_thinking(model):
    return bool(re.search(r"claude-\w+-5-[1-9]", model))


def check(request):
    body, headers = request.body, request.headers
    for name, types in CLAUDE.items():
        if name in request.model and request.wire == "messages":
            kind = body.get("thinking", {}).get("type")
            require(kind is None or kind in types, f'"thinking.type.{kind}" is not supported for this model.')
            require("enabled" in types or "temperature" not in body, "`temperature` is deprecated for this model.")
    if request.wire == "chat" and re.match(r"gpt-(5\.6|6)", request.model) and body.get("tools"):
        require(body.get("reasoning_effort") == "none", "To use function tools, use /v1/responses")
    match request.provider:
        case "bedrock" | "vertex" if "/messages" not in request.path:
            require(body.get("anthropic_version"), "anthropic_version is required")
            require(not {"model", "cache_control"} & set(body), "Extra inputs are not permitted")
            require("authorization" in headers, "Missing Authentication Token")
        case "azure":
            require(request.path.endswith("?api-version=v1"), "API version not supported")
            require({"api-key", "authorization"} & set(headers), "Access denied due to missing subscription key")
        case "gemini":
            for message in itertools.takewhile(lambda each: each["role"] != "user", reversed(body["messages"])):
                for call in message.get("tool_calls", ())[:1]:
                    signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                    require(signature, "Function call is missing a thought_signature in functionCall parts.")
                    known = (seal("gemini", ""), "skip_thought_signature_validator")
                    require(signature in known, "Corrupted thought signature.")
        case "deepseek":
            require(
                all("reasoning_content" in each for each in body["messages"] if each["role"] == "assistant"),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )
        case "mistral":
            require("stream_options" not in body, "Extra inputs are not permitted: stream_options")
            for before, message in itertools.pairwise(body["messages"]):
                require(
                    (before["role"], message["role"]) != ("tool", "user"), "Unexpected role 'user' after role 'tool'"
                )
                require("reasoning_content" not in message, "reasoning_content: Extra inputs are not permitted")
                for call in message.get("tool_calls", ()):
                    legal = re.fullmatch("[a-zA-Z0-9]{9}", call["id"])
                    require(legal, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")
        case "groq":
            for message in body["messages"]:
                require("reasoning_content" not in message, "property 'reasoning_content' is unsupported")
