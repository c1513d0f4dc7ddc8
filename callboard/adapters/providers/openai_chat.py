"""The Chat Completions format, as OpenAI and the many compatible servers speak it."""

import itertools
import re
from typing import Any, ClassVar

from callboard.adapters.dialects import DIALECTS, Habits
from callboard.adapters.providers.client import ProviderClient
from callboard.adapters.providers.config import LlmConfig
from callboard.adapters.providers.history import Call, Content, History, Json, Said, data_url, to_json
from callboard.adapters.providers.reply import Draft, Ending, Reader, ServerError, joined, openai_usage
from callboard.adapters.providers.think_tags import ThinkTags, split_unopened
from callboard.core.ports.model import OnDelta
from callboard.messages.chat import ChatMessage

_ENDINGS: dict[str, Ending] = {"length": "truncated", "model_length": "truncated", "content_filter": "refused"}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_LIMITS = ("max_tokens", "max_completion_tokens")
_UNKNOWN = re.compile(
    r"\buse\b|unsupported|unknown|unrecogni|unexpected|deprecated|required|not (support|permit|allow)", re.IGNORECASE
)


class ChatReader(Reader):
    def __init__(self, on_delta: OnDelta, limit: int) -> None:
        super().__init__(on_delta, limit)
        self._tags = ThinkTags(self.say)
        self._ends_with_usage = False
        self._latest: dict[Any, Draft] = {}
        self._named: dict[tuple[Any, str], Draft] = {}
        self._repeats: set[int] = set()
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []

    def feed(self, event: Json) -> None:
        if event.get("error"):
            raise ServerError(event)
        if counts := event.get("usage"):
            self._count(counts)
        self._ends_with_usage = bool(counts and self.usage.output_tokens)
        for choice in (event.get("choices") or ())[:1]:
            delta = choice.get("delta") or {}
            if delta.get("content") or delta.get("tool_calls"):  # Some servers count in every event.
                self._ends_with_usage = False
            self._delta(delta or choice.get("message") or {})
            reason = choice.get("finish_reason")
            if reason in _BROKEN_OFF or choice.get("error"):
                raise ServerError(choice.get("error") or f"it stopped with '{reason}'")
            if reason:
                self.ending = _ENDINGS.get(reason, "complete")

    def feed_whole(self, body: Json) -> None:
        for index, call in enumerate(body["choices"][0]["message"].get("tool_calls") or ()):
            call["index"] = index
        self.feed(body)

    def message(self, origin: str) -> ChatMessage:
        # Snowflake gives no finish reason. Its closing count shows that the reply is whole, or met the limit.
        if self.ending is None and self._ends_with_usage:
            self.ending = "truncated" if (self.usage.output_tokens or 0) >= self.limit else "complete"
        return super().message(origin)

    def finish(self) -> Json:
        self._tags.close()
        if not self.said["thinking"] and (parts := split_unopened("".join(self.said["text"]))):
            self.said = {"thinking": [parts[0]], "text": [parts[1]]}
        # A call's id and name, said again with no arguments to follow, were only an echo.
        self.drafts = [d for d in self.drafts if any(d.fragments) or id(d) not in self._repeats]
        fields: Json = {name: joined(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = self._details
        extras = [draft.extra for draft in self.drafts]
        return {"message": fields, "calls": extras} if fields or any(extras) else {}

    def _count(self, counts: Json) -> None:
        prompt, output = counts.get("prompt_tokens"), counts.get("completion_tokens")
        if prompt and (total := counts.get("total_tokens")):  # Gemini counts thinking in the total alone.
            output = max(output or 0, total - prompt)
        details = counts.get("prompt_tokens_details") or {"cached_tokens": counts.get("prompt_cache_hit_tokens")}
        self.usage = openai_usage(prompt, output, details)
        if isinstance(cost := counts.get("cost"), int | float):
            # With the user's own key at OpenRouter, `cost` is only its fee.
            upstream = counts.get("is_byok") and (counts.get("cost_details") or {}).get("upstream_inference_cost")
            self.reported_cost = max(0, cost + (upstream or 0))

    def _delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(piece := delta.get(name), str):
                self._reasoning.setdefault(name, []).append(piece)
        self.say("thinking", delta.get("reasoning_content") or delta.get("reasoning"))
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            thoughts = (thought for part in content for thought in part.get("thinking") or ())  # Mistral's
            self.say("thinking", "".join(t if isinstance(t, str) else t.get("text", "") for t in thoughts))
            content = "".join(part.get("text", "") for part in content)
        if content:
            self._tags.feed(content)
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
    optional: ClassVar = {"stream_options": "stream_options", "cache_control": "cache_control"}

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
        for habits in (row.habits for row in DIALECTS.values()):
            if habits.complaint and re.search(habits.complaint, complaint):
                self.habits = habits
                return True
        return super().relent(complaint, body)

    def body(self, history: History, tools: list[Json], limit: int) -> Json:
        messages: list[Json] = [{"role": "system", "content": history.system}] if history.system else []
        # Many chat templates insist that roles alternate, so what users say in a row is one message.
        heard: list[Content] = []
        habits, numbers = self.habits, itertools.count()

        def hear() -> None:
            if heard and habits.needs_reply_after_results and messages and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "(no reply yet)"})
            if heard:
                messages.append(_user(heard))
                heard.clear()

        def call_id(call: Call) -> str:
            return habits.call_id.format(id=call.id, name=call.name, number=next(numbers))

        for turn in history.turns:
            if isinstance(turn, Content):
                heard.append(turn)
                continue
            hear()
            turn = turn._replace(calls=[call._replace(id=call_id(call)) for call in turn.calls])
            messages.append(_said(turn, habits))
            for call in turn.calls:
                text = call.result.text or "The result is the picture in the next message."
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
                if call.result.images:  # A tool message cannot hold a picture.
                    heard.append(Content(f"From the {call.name} call {call.id}:", call.result.images))
        hear()
        effort = self.config.reasoning
        return {
            "messages": messages,
            "tools": [{"type": "function", "function": tool} for tool in tools] or None,
            self._limit_field: limit,
            **(habits.no_reasoning if effort == "none" else {"reasoning_effort": effort}),
            "stream_options": {"include_usage": True} if habits.takes_stream_options else None,
            "cache_control": {"type": "ephemeral"} if self.model.startswith(habits.caches_on_request) else None,
        }


def _said(turn: Said, habits: Habits) -> Json:
    message: Json = {"role": "assistant", "content": turn.text or None, **habits.reply_fields}
    if turn.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": to_json(call.arguments)}}
            for call in turn.calls
        ]
        message["tool_calls"][0] |= habits.first_call_fields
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
