"""OpenAI's Responses format. Nothing is stored at the provider: the journal is the conversation."""

from typing import Any, ClassVar

from callboard.adapters.providers.client import ProviderClient
from callboard.adapters.providers.history import Content, History, Json, Said, data_url, to_json
from callboard.adapters.providers.reply import Draft, Reader, ServerError, joined, openai_usage
from callboard.core.ports.model import OnDelta

_LEAST_OUTPUT = 16


class ResponsesReader(Reader):
    def __init__(self, on_delta: OnDelta, limit: int) -> None:
        super().__init__(on_delta, limit)
        self._items: list[Json] = []
        self._places: dict[Any, int] = {}
        self._fragments: dict[int, list[str]] = {}
        self._sealed: dict[Any, Json] = {}
        self._commentary: set[Any] = set()

    @property
    def has_output(self) -> bool:
        return bool(self._items) or super().has_output

    def feed(self, event: Json) -> None:
        match "error" if event.get("error") else event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self.say("thinking" if event.get("output_index") in self._commentary else "text", event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.say("thinking", event["delta"])
            case "output_item.added":
                self._add(event["item"], event.get("output_index"))
                if event["item"].get("phase") == "commentary":
                    self._commentary.add(event.get("output_index"))
            case "function_call_arguments.delta":
                if (place := self._place(event.get("item_id"), event.get("output_index"))) is not None:
                    self._fragments.setdefault(place, []).append(event["delta"])
            case "output_item.done":
                if event["item"].get("encrypted_content"):
                    self._sealed[event["item"]["id"]] = event["item"]
                if (place := self._place(event["item"].get("id"), event.get("output_index"))) is None:
                    self._add(event["item"], event.get("output_index"))
                else:
                    self._items[place] = event["item"]
            case "completed" | "incomplete" | "failed" as status:
                response = event["response"]
                self.feed_whole(response | {"status": response.get("status") or status})
            case "error":
                raise ServerError(event)

    def feed_whole(self, body: Json) -> None:
        if body.get("error") or body["status"] not in ("completed", "incomplete"):
            raise ServerError(body.get("error") or f"its status is '{body['status']}'")
        if len(final := body.get("output") or []) >= len(self._items):
            # The closing event has every item whole, but reasoning must go back as it was when streamed.
            self._items = [self._sealed.get(item.get("id"), item) for item in final]
        reason = (body.get("incomplete_details") or {}).get("reason")
        cut = body["status"] == "incomplete"
        self.ending = "refused" if reason == "content_filter" else "truncated" if cut else "complete"
        if counts := body.get("usage"):
            self.usage = openai_usage(
                counts.get("input_tokens"), counts.get("output_tokens"), counts.get("input_tokens_details")
            )

    def finish(self) -> list[Json] | None:
        layout, texts, comments = [], list[str](), list[str]()
        for place, item in enumerate(self._items):
            if item["type"] == "function_call":
                draft = Draft(item.get("call_id") or "", item.get("name") or "")
                draft.add(item.get("arguments") or "".join(self._fragments.get(place, ())))
                self.drafts.append(draft)
                layout.append({key: item[key] for key in ("type", "id") if item.get(key)})
            elif item["type"] == "message":
                parts = item.get("content") or ()
                if text := joined(part.get("text") or part.get("refusal") or "" for part in parts):
                    (comments if item.get("phase") == "commentary" else texts).append(text)
                    content = [{"type": "output_text", "text": text, "annotations": []}]
                    layout.append(item | {"content": content})
            elif item["type"] == "reasoning":
                layout.append(item)
        if comments and not self._commentary:  # Their phase came only at the end.
            self.said["thinking"] += comments
            self.said["text"] = []
        if not self.said["text"]:
            self.say("text", "".join(texts))
        return layout if any(item["type"] == "reasoning" or item.get("phase") for item in layout) else None

    def _add(self, item: Json, index: Any) -> None:
        place = len(self._items)
        self._places |= {index: place, (item.get("id"), index): place}
        self._items.append(item)

    def _place(self, item_id: Any, index: Any) -> int | None:
        return self._places.get((item_id, index), None if item_id else self._places.get(index))


class ResponsesClient(ProviderClient):
    path = "/responses"
    reader = ResponsesReader
    optional: ClassVar = {
        "include": r"(?i)encrypted.content.{0,20}not supported|(parameter|field|argument)\W+include\b"
    }

    def body(self, history: History, tools: list[Json], limit: int) -> Json:
        items: list[Json] = []
        for turn in history.turns:
            if isinstance(turn, Content):
                items.append({"role": "user", "content": _content(turn)})
                continue
            items += _said(turn)
            for call in turn.calls:
                items.append({"type": "function_call_output", "call_id": call.id, "output": _content(call.result)})
        effort = self.config.reasoning
        reasons = not self.model.startswith(("gpt-3", "gpt-4", "chatgpt"))
        return {
            "instructions": history.system or None,
            "input": items,
            # Strict mode, the default here, would make every optional argument required.
            "tools": [{"type": "function", **tool, "strict": False} for tool in tools] or None,
            "max_output_tokens": max(limit, _LEAST_OUTPUT),
            "store": False,
            "include": ["reasoning.encrypted_content"] if reasons else None,
            "reasoning": effort and {"effort": effort} | ({} if effort == "none" else {"summary": "auto"}),
        }


def _said(turn: Said) -> list[Json]:
    calls: list[Json] = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": to_json(call.arguments)}
        for call in turn.calls
    ]
    items: list[Json] = []
    for item in turn.native or ():
        if item["type"] != "function_call":
            items.append(item)
        elif calls:
            items.append(calls.pop(0) | item)
    items += calls
    # Reasoning is refused without the item that it led to.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    if turn.text and not any(item["type"] == "message" for item in items):
        items.insert(0, {"role": "assistant", "content": turn.text})
    return items


def _content(content: Content) -> str | list[Json]:
    if not content.images:
        return content.text
    parts = [{"type": "input_text", "text": content.text}] if content.text else []
    return parts + [{"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in content.images]
