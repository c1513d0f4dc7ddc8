"""Edits as a pure function from bytes to bytes. What an edit does not name keeps its bytes."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate, pairwise

from callboard.errors import Refusal
from callboard.toolkit.anchors import PREFIX, anchor, line_end, printable, split_lines, without_anchors
from callboard.toolkit.encoding import encoding_of

RANGE = re.compile(r"(\d{1,9}):([0-9a-f]{3})(?:\s*(?:-|\.\.)\s*(\d{1,9}):([0-9a-f]{3}))?(?:\|.*)?", re.S)
Span = tuple[int, int, str]


@dataclass(frozen=True)
class Edit:
    """Put `new` in place of the text `old`, or of the lines at `anchor`: "12:a3f" or "12:a3f-15:07c"."""

    old: str | None = None
    new: str | None = None
    anchor: str | None = None
    replace_all: bool = False


class Document:
    """A text file with LF for each line ending, and the way back to its bytes."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data
        if (encoding := encoding_of(data)) is None or data.startswith(b"%PDF-"):
            raise Refusal(f"'{name}' is not a text file, so it cannot be edited. Write a new file instead.")
        self.encoding = encoding
        try:
            self.raw = data[len(encoding.mark) :].decode(encoding.name, encoding.errors)
            if len(encoding.mark) + len(self._bytes(self.raw)) != len(data):
                raise UnicodeError
        except UnicodeError:
            raise Refusal(f"'{name}' is not clean {encoding.name}, so an edit could damage it.") from None
        self.end = line_end(self.raw)
        self.text = self.raw.replace("\r\n" if self.end == "\n" else "\r", "\n")

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    def edited(self, edits: Sequence[Edit], seen: dict[int, str]) -> bytes:
        """All edits name places in the file as it is now. `seen` holds the anchors last shown, by line."""
        spans = sorted(span for edit in edits for span in self._spans(edit, seen))
        if any(first[1] > second[0] or first[0] == second[0] for first, second in pairwise(spans)):
            raise Refusal("Two edits overlap, so none was made. Join them into one.")
        shifts = [found.start() - n for n, found in enumerate(re.finditer("\r\n", self.raw))]
        parts, char, byte = [], 0, len(self.encoding.mark)
        kept = 0
        for span in spans:
            start, end, new = self._narrowed(*span)
            start, end = (at + bisect_left(shifts, at) for at in (start, end))
            byte += len(self._bytes(self.raw[char:start]))
            parts += [self.data[kept:byte], self._encoded(self._with_endings(new, start, end))]
            kept = byte = byte + len(self._bytes(self.raw[start:end]))
            char = end
        return b"".join([*parts, self.data[kept:]])

    def shown(self, first: int, last: int) -> str:
        numbers = range(max(first, 1), min(last, len(self.lines), first + 80) + 1)
        return "\n".join(f"{self._anchor(n)}|{printable(self.lines[n - 1][:300]).rstrip()}" for n in numbers)

    def _spans(self, edit: Edit, seen: dict[int, str]) -> Iterator[Span]:
        if not isinstance(edit.new, str) or not isinstance(edit.anchor or edit.old, str):
            raise Refusal("An edit needs the text `new`, and either `old` (the exact text to replace) or `anchor`.")
        old, new = ((text or "").replace("\r\n", "\n") for text in (edit.old, edit.new))
        if edit.anchor or PREFIX.match(old):
            old, new = without_anchors(old, self.text), without_anchors(new, self.text)
        # Models fill `anchor` with words of their own. Text that occurs once is found without it.
        made_up = old and self.text.count(old) <= 1 and not RANGE.fullmatch((edit.anchor or "").strip())
        start, end = self._range(edit.anchor, seen) if edit.anchor and not made_up else (0, len(self.text))
        if edit.anchor and not old:
            ended = self.text[start:end].endswith("\n")
            yield start, end, new and new.removesuffix("\n") + "\n" * ended
            return
        if not old and self.text:
            raise Refusal("`old` is empty. To add text, give a nearby line as `old` and repeat it in `new`.")
        if (at := self.text.find(old, start, end)) < 0:
            if old in self.text:
                raise Refusal("`old` is not at that anchor. Call edit again with only path, old and new.")
            raise Refusal(f"`old` is not in '{self.name}'. Copy it exactly. The nearest lines:\n{self._near(old)}")
        if not edit.replace_all and self.text.find(old, at + 1, end) >= 0:
            places = [found.start() for found, _ in zip(re.finditer(re.escape(old), self.text), range(8), strict=False)]
            numbers = dict.fromkeys(self.text.count("\n", 0, place) + 1 for place in places)
            raise Refusal(
                f"`old` is in '{self.name}' more than once. Add the lines around it, give `anchor`, or set "
                "`replace_all`. It is at:\n" + "\n".join(self.shown(n, n) for n in numbers)
            )
        while at >= 0:
            yield at, at + len(old), new
            at = self.text.find(old, at + max(len(old), 1), end)

    def _range(self, text: str, seen: dict[int, str]) -> tuple[int, int]:
        found = RANGE.fullmatch(text.strip())
        if not found or not 0 < int(found[1]) <= int(found[3] or found[1]):
            raise Refusal(f"'{text[:60]}' is no anchor. Give `old`, the exact text to replace, instead.")
        first, last = int(found[1]), int(found[3] or found[1])
        expected: Mapping[int, str] = {first: f"{first}:{found[2]}", last: f"{last}:{found[4] or found[2]}"}
        if last <= len(self.lines) and expected.items() <= seen.items():
            # The two ends say nothing about the lines between them, but the read that gave them does.
            expected = {n: seen[n] for n in range(first, last + 1) if n in seen}
        if any(self._anchor(number) != wanted for number, wanted in expected.items()):
            seen.update({n: self._anchor(n) for n in range(first, min(last, len(self.lines)) + 1)})
            fresh = self.shown(min(first, len(self.lines)) - 3, last + 3)
            raise Refusal(f"'{self.name}' has changed since it was read. Use these fresh anchors:\n{fresh}")
        return self._starts[first - 1], self._starts[last]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    def _anchor(self, number: int) -> str:
        return anchor(number, self.lines[number - 1]) if number <= len(self.lines) else ""

    def _near(self, old: str) -> str:
        wanted = max(old.split("\n"), key=lambda line: len(line.strip())).strip()[:200]
        numbers = {line.strip()[:200]: n for n, line in reversed(list(enumerate(self.lines, 1)))}
        words = set(re.findall(r"\w+", wanted))
        likely = sorted(numbers, key=lambda line: -sum(word in line for word in words))[:200]
        reach = min(old.count("\n"), 8)
        close = get_close_matches(wanted, likely, n=1 if reach else 3, cutoff=0)
        return "\n".join(self.shown(numbers[line] - reach, numbers[line] + reach) for line in close) or "(none)"

    def _narrowed(self, start: int, end: int, new: str) -> Span:
        """Without what the old and the new text share at either end, which so keeps its bytes."""
        old = self.text[start:end]
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        return start + head, end - tail, new[head : len(new) - tail]

    def _with_endings(self, new: str, start: int, end: int) -> str:
        """New lines take the endings of those that they replace, and then that of the line they are in."""
        if self.end == "\r" or "\n" not in new:
            return new.replace("\n", self.end)
        near = self.raw.find("\n", end)
        near = self.raw.rfind("\n") if near < 0 else near
        usual = "\r\n" if near > 0 and self.raw[near - 1] == "\r" else "\n"
        endings = iter(re.findall("\r?\n", self.raw[start:end]))
        return re.sub("\n", lambda _: next(endings, usual), new)

    def _bytes(self, text: str) -> bytes:
        return text.encode(self.encoding.name, self.encoding.errors)

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding.name)
        except UnicodeEncodeError as error:
            raise Refusal(
                f"'{self.name}' is saved as {self.encoding.name}, which has no {text[error.start]!a}. "
                "Use another character, or write the whole file again, which saves it as UTF-8."
            ) from None


def _shared(one: str, other: str) -> int:
    """How many characters two texts start with in common."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
