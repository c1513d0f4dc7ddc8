"""Anthropic's Messages format."""

import re
from typing import Any, ClassVar

from callboard.adapters.providers.client import ProviderClient
from callboard.adapters.providers.config import LlmConfig
from callboard.adapters.providers.history import Call, Content, History, Json, Said, encoded
from callboard.adapters.providers.reply import Draft, Ending, Reader, ServerError, joined
from callboard.core.ports.model import OnDelta
from callboard.messages.chat import Usage

_CACHE = {"type": "ephemeral"}
_THINKING = ("thinking", "redacted_thinking")
_ADAPTIVE = {"type": "adaptive", "display": "summarized"}
"""Unless its thinking is displayed, a model's notes between calls come as empty blocks."""
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 12_288, "xhigh": 24_576, "max": 49_152}
_ENDINGS: dict[str, Ending] = {
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
}


class MessagesReader(Reader):
    def __init__(self, on_delta: OnDelta, limit: int) -> None:
        super().__init__(on_delta, limit)
        self._blocks: list[tuple[Json, Draft]] = []
        self._open: dict[Any, tuple[Json, Draft]] = {}
        self._counts: dict[str, Any] = {}

    @property
    def has_output(self) -> bool:
        return bool(self._blocks) or super().has_output

    def feed(self, event: Json) -> None:
        match "error" if event.get("error") else event["type"]:
            case "message_start":
                # The output count here is a placeholder; the real one comes at the end.
                self._count((event["message"].get("usage") or {}) | {"output_tokens": None})
            case "content_block_start":
                block = event["content_block"]
                self._open[event["index"]] = block, Draft(block.get("id") or "", block.get("name") or "")
                self._blocks.append(self._open[event["index"]])
                if block["type"] in ("text", "thinking"):
                    self._grow(event["index"], block["type"], block.get(block["type"]))
            case "content_block_delta":
                delta, (block, draft) = event["delta"], self._open[event["index"]]
                if delta["type"] == "signature_delta":
                    block["signature"] = (block.get("signature") or "") + delta["signature"]
                elif delta["type"] == "input_json_delta":
                    draft.add(delta["partial_json"])
                elif (kind := delta["type"].removesuffix("_delta")) in ("text", "thinking"):
                    self._grow(event["index"], kind, delta[kind])
            case "message_delta":
                self._count(event.get("usage") or {})
                if reason := event["delta"].get("stop_reason"):
                    self.ending = _ENDINGS.get(reason, "complete")
                if details := event["delta"].get("stop_details"):
                    self.refusal = ": ".join(filter(None, map(details.get, ("category", "explanation"))))
            case "error":
                raise ServerError(event)

    def feed_whole(self, body: Json) -> None:
        for index, block in enumerate(body["content"]):
            self.feed({"type": "content_block_start", "index": index, "content_block": block})
        self.feed({"type": "message_delta", "delta": body, "usage": body.get("usage")})

    def finish(self) -> list[Json] | None:
        layout = []
        for block, draft in self._blocks:
            kind = block["type"]
            if kind == "tool_use":
                if block.get("input") and not any(draft.fragments):
                    draft.add(block["input"])
                self.drafts.append(draft)
                layout.append({"type": kind})
            elif kind == "text":
                layout.append({"type": kind, "text": joined(draft.fragments)})
            elif kind == "thinking":
                layout.append(block | {"thinking": joined(draft.fragments)})
            elif kind == "redacted_thinking":
                layout.append(block)
        return layout if any(block["type"] in _THINKING for block in layout) else None

    def _grow(self, index: Any, kind: Any, piece: str | None) -> None:
        self._open[index][1].add(piece)
        self.say(kind, piece)

    def _count(self, counts: Json) -> None:
        self._counts |= {name: count for name, count in counts.items() if count}
        read = self._counts.get("cache_read_input_tokens", 0)
        written = self._counts.get("cache_creation_input_tokens", 0)
        self.usage = Usage(
            input_tokens=self._counts.get("input_tokens", 0) + read + written or None,
            output_tokens=counts.get("output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


class AnthropicClient(ProviderClient):
    path = "/v1/messages"
    reader = MessagesReader
    optional: ClassVar = {"cache_control": "cache_control"}

    def __init__(self, config: LlmConfig) -> None:
        super().__init__(config)
        if isinstance(config.reasoning, int) and not config.max_tokens:
            self.max_tokens = max(self.max_tokens, config.reasoning + 16_384)

    def relent(self, complaint: str, body: Json) -> bool:
        """A model that is newer than our knowledge of its family may have no way to turn thinking off."""
        off = self.traits.thinking_off
        if off and body.get("thinking") == {"type": off} and re.search(rf"thinking\.type\.{off}", complaint):
            self.traits = self.traits._replace(thinking_off=None)
            return True
        return super().relent(complaint, body)

    def body(self, history: History, tools: list[Json], limit: int) -> Json:
        messages: list[Json] = []

        def add(role: str, blocks: list[Json]) -> None:
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})

        for turn in history.turns:
            if isinstance(turn, Said):
                add("assistant", _said(turn))
                add("user", [_result(call) for call in turn.calls])
            else:
                add("user", _blocks(turn))
        offered = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in tools
        ]
        # This mark caches what a role's conversations share; the request's own follows the last block.
        system = [{"type": "text", "text": history.system, "cache_control": _CACHE}]
        # The clouds do not take the request's own mark for every model, so there the last block gets one.
        if on_cloud := bool(self.dialect.extra):
            messages[-1]["content"][-1]["cache_control"] = _CACHE
        return {
            "max_tokens": limit,
            "system": system if history.system else None,
            "tools": offered or None,
            "messages": messages,
            "cache_control": None if on_cloud else _CACHE,
            **self._thinking(limit),
        }

    def _thinking(self, limit: int) -> Json:
        wanted: str | int | None = self.config.reasoning
        traits = self.traits
        if wanted is None:
            return {"thinking": _ADAPTIVE} if traits.thinks_unasked else {}
        if wanted == "none" and traits.thinking_off:
            return {"thinking": {"type": traits.thinking_off}}
        if isinstance(asked := wanted, int) and not traits.takes_thinking_budget:
            wanted = next((effort for effort, tokens in _BUDGETS.items() if tokens >= asked), "max")
        if isinstance(wanted, str) and (traits.takes_effort or wanted == "none"):
            effort = "low" if wanted in ("none", "minimal") else wanted
            return {"thinking": _ADAPTIVE, "output_config": {"effort": effort}, "temperature": None}
        # The budget must be 1024 or more, and leave room for an answer.
        budget = _BUDGETS[wanted] if isinstance(wanted, str) else wanted
        budget = budget if budget < limit else max(1024, limit * 3 // 4)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}, "temperature": None} if budget < limit else {}


def _said(turn: Said) -> list[Json]:
    uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in turn.calls]
    plain: list[Json] = [{"type": "text", "text": turn.text}] if turn.text else []
    if not turn.native:
        return plain + uses
    blocks: list[Json] = []
    for block in turn.native:
        if block["type"] == "tool_use":
            blocks += [uses.pop(0)] if uses else []
        elif block["type"] != "text" or block["text"].strip():
            blocks.append(block)
    blocks += uses
    # A reply that was cut short can end in thinking, unsigned at that, and no message may.
    while blocks and blocks[-1]["type"] in _THINKING:
        blocks.pop()
    return blocks or plain


def _result(call: Call) -> Json:
    content = _blocks(call.result) if call.result.images else call.result.text
    result = {"type": "tool_result", "tool_use_id": call.id, "content": content}
    return result | {"is_error": True} if call.result.is_error else result


def _blocks(content: Content) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": content.text}] if content.text else []
    for image in content.images:
        source = {"type": "base64", "media_type": image.media_type, "data": encoded(image)}
        blocks.append({"type": "image", "source": source})
    return blocks
