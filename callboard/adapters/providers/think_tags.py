"""Reasoning that a server leaves in the text of a reply, between `<think>` tags."""

import re

from callboard.core.ports.model import OnDelta

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Sorts streamed text into thinking and answer. Only a tag that opens the reply counts: a later one is quoted."""

    def __init__(self, say: OnDelta) -> None:
        self._say = say
        self._state = "start"
        self._held = ""
        """Text that may turn out to be a part of a tag."""

    def feed(self, piece: str) -> None:
        if self._state == "answer":
            return self._say("text", piece)
        text, self._held = self._held + piece, ""
        if self._state == "start":
            if text.lstrip().startswith(_OPEN):
                self._state, text = "thinking", text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()):
                self._held, text = text, ""
            else:
                self._state = "answer"
        if self._state == "thinking":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "closed"
            elif (start := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[start:]):
                thought, self._held = thought[:start], thought[start:]
            self._say("thinking", thought)
        if self._state == "closed" and (text := text.lstrip("\r\n")):
            self._state = "answer"
        return self._say("text", text)

    def close(self) -> None:
        self._say("thinking" if self._state == "thinking" else "text", self._held)


def split_unopened(text: str) -> tuple[str, str] | None:
    """The thinking and the answer, if a chat template opened the tag in the prompt and the model only closed it."""
    closing = re.search(rf"(?m)^{_CLOSE}\r?\n+", text)
    if not closing or _OPEN in (thought := text[: closing.start()]) or thought.count("```") % 2:
        return None
    return thought, text[closing.end() :]
