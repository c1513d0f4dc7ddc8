"""The Chat Completions format, as OpenAI and the many compatible servers speak it."""

import re
from typing import Any, ClassVar

from callboard.adapters.providers.client import ProviderClient
from callboard.adapters.providers.config import LlmConfig
from callboard.adapters.providers.history import Content, History, Json, Said, data_url, to_json
from callboard.adapters.providers.reply import Draft, Ending, Reader, StreamError, joined, openai_usage
from callboard.core.ports.model import OnDelta

_ENDINGS: dict[str, Ending] = {"length": "truncated", "model_length": "truncated", "content_filter": "refused"}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_LIMITS = ("max_tokens", "max_completion_tokens")
_UNKNOWN = re.compile(
    r"\buse\b|unsupported|unknown|unrecogni|unexpected|deprecated|required|not (support|permit|allow)", re.IGNORECASE
)


class ChatReader(Reader):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._latest: dict[Any, Draft] = {}
        self._named: dict[tuple[Any, str], Draft] = {}
        self._repeats: set[int] = set()
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []

    def feed(self, event: Json) -> None:
        if counts := event.get("usage"):
            details = counts.get("prompt_tokens_details") or {"cached_tokens": counts.get("prompt_cache_hit_tokens")}
            self.usage = openai_usage(counts.get("prompt_tokens"), counts.get("completion_tokens"), details)
        for choice in (event.get("choices") or ())[:1]:
            self._delta(choice.get("delta") or choice.get("message") or {})
            reason = choice.get("finish_reason")
            if reason in _BROKEN_OFF or choice.get("error"):
                raise StreamError(choice.get("error") or f"it stopped with '{reason}'")
            if reason:
                self.ending = _ENDINGS.get(reason, "complete")

    def feed_whole(self, body: Json) -> None:
        for index, call in enumerate(body["choices"][0]["message"].get("tool_calls") or ()):
            call["index"] = index
        self.feed(body)

    def finish(self) -> Json:
        # A call's id and name, said again with no arguments to follow, were only an echo.
        self.drafts = [d for d in self.drafts if any(d.fragments) or id(d) not in self._repeats]
        fields: Json = {name: joined(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = self._details
        extras = [draft.extra for draft in self.drafts]
        return {"message": fields, "calls": extras} if fields or any(extras) else {}

    def _delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(piece := delta.get(name), str):
                self._reasoning.setdefault(name, []).append(piece)
        self.say("thinking", delta.get("reasoning_content") or delta.get("reasoning"))
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        self.say("text", content)
        for fragment in delta.get("tool_calls") or ():
            function = fragment.get("function") or {}
            name, arguments = function.get("name") or "", function.get("arguments")
            draft = self._draft(fragment.get("index"), str(fragment.get("id") or ""), name, arguments)
            if name != draft.name:
                draft.name += name
            draft.add(arguments)
            if signed := fragment.get("extra_content"):  # Gemini's thought signature
                draft.extra["extra_content"] = signed

    def _draft(self, index: Any, call_id: str, name: str, arguments: Any) -> Draft:
        """The call that a fragment belongs to. Servers repeat or omit the index, the id and the name."""
        draft = self._named.get((index, call_id)) or self._latest.get(index)
        if (
            draft is None
            or (call_id and draft.id and call_id != draft.id and (name or not arguments))
            or (name and (arguments or call_id or name != draft.name) and draft.arguments() is not None)
        ):
            again = draft is not None and (call_id, name) == (draft.id, draft.name)
            draft = Draft()
            self.drafts.append(draft)
            if again:
                self._repeats.add(id(draft))
        if call_id and not draft.id:
            draft.id = call_id
            self._named[index, call_id] = draft
        self._latest[index] = draft
        return draft

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams a reasoning block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        part = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if part and not last.get("signature") and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            whole = (last.get(part) or "") + (detail.get(part) or "")
            last |= {key: value for key, value in detail.items() if value} | {part: whole}
        else:
            self._details.append(detail)


class ChatClient(ProviderClient):
    path = "/chat/completions"
    reader = ChatReader
    optional: ClassVar = {"stream_options": "stream_options"}

    def __init__(self, config: LlmConfig) -> None:
        super().__init__(config)
        # Other servers may ignore OpenAI's newer name for the limit, without a word.
        official = re.match(r"https://[^/]*(openai\.com|azure\.com)(/|$)", self.server.address)
        newer = official or re.match(r"gpt-[5-9]|o\d", self.model)  # These refuse the old one, also by a gateway.
        self._limit_field, self._other_field = reversed(_LIMITS) if newer else _LIMITS
        self._first_field = self._limit_field

    def relent(self, complaint: str, body: Json) -> bool:
        if self._first_field in body and "max_completion_tokens" in complaint and _UNKNOWN.search(complaint):
            self._limit_field = self._other_field
            return True
        return super().relent(complaint, body)

    def body(self, history: History, tools: list[Json], limit: int) -> Json:
        messages: list[Json] = [{"role": "system", "content": history.system}] if history.system else []
        # Many chat templates insist that roles alternate, so what users say in a row is one message.
        heard: list[Content] = []
        for turn in history.turns:
            if isinstance(turn, Content):
                heard.append(turn)
                continue
            if heard:
                messages.append(_user(heard))
                heard = []
            messages.append(_said(turn))
            for call in turn.calls:
                text = call.result.text or "The result is the picture in the next message."
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
                if call.result.images:  # A tool message cannot hold a picture.
                    heard.append(Content(f"From the {call.name} call {call.id}:", call.result.images))
        if heard:
            messages.append(_user(heard))
        return {
            "messages": messages,
            "tools": [{"type": "function", "function": tool} for tool in tools] or None,
            self._limit_field: limit,
            "reasoning_effort": self.config.reasoning,
            "stream_options": {"include_usage": True},
        }


def _said(turn: Said) -> Json:
    message: Json = {"role": "assistant", "content": turn.text or None}
    if turn.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": to_json(call.arguments)}}
            for call in turn.calls
        ]
    if turn.native:
        message |= turn.native["message"]
        for call, extra in zip(message.get("tool_calls", ()), turn.native["calls"], strict=False):
            call |= extra
    return message


def _user(heard: list[Content]) -> Json:
    if not any(content.images for content in heard):
        return {"role": "user", "content": "\n\n".join(content.text for content in heard)}
    parts: list[Json] = []
    for content in heard:
        parts += [{"type": "text", "text": content.text}] if content.text else []
        parts += [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in content.images]
    return {"role": "user", "content": parts}
