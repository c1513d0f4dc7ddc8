"""Keeping known secrets out of the journal and off the screen."""

import json
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel

from callboard.core.values import clean_text

MARK = "[REDACTED]"
Model = TypeVar("Model", bound=BaseModel)


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {
            form
            for secret in secrets
            for form in (secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
            if secret
        }
        longest_first = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if spellings else None

    def text(self, text: str) -> str:
        text = clean_text(text)
        return self._pattern.sub(MARK, text) if self._pattern else text

    def value(self, value: Any) -> Any:
        """The same for every string inside JSON or a message."""
        if self._pattern is None:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.value, value))
        return self.model(value) if isinstance(value, BaseModel) else value

    def model(self, model: Model) -> Model:
        if self._pattern is None:
            return model
        fields = {name: value for name, value in model if name != "type"}
        changed = {name: new for name, old in fields.items() if (new := self.value(old)) != old}
        return model.model_copy(update=changed) if changed else model
