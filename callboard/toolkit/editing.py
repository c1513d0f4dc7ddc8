"""Edits as a pure function from bytes to bytes. What an edit does not name keeps its bytes."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate, islice, pairwise

from callboard.core.redaction import MARK
from callboard.errors import Refusal
from callboard.toolkit.anchors import anchor, line_end, printable, refuse_copied_anchor, split_lines
from callboard.toolkit.lookalikes import folded, lookalike_pattern, spelt_out
from callboard.toolkit.saving import TextFile
from callboard.toolkit.seen import Seen, lines_of

RANGE = re.compile(r"(\d{1,9}):([0-9a-f]{3})(?:\s*(?:-|\.\.)\s*(\d{1,9}):([0-9a-f]{3}))?(?:\|.*)?", re.S)
Span = tuple[int, int, str]


@dataclass(frozen=True)
class Edit:
    """Put `new` in place of the text `old`, or of the lines at `anchor`: "12:a3f" or "12:a3f-15:07c"."""

    old: str | None = None
    new: str | None = None
    anchor: str | None = None
    replace_all: bool = False


class Document(TextFile):
    """A text file with LF for each line ending, and the way back to its bytes."""

    def __init__(self, name: str, data: bytes, encoding: str | None = None) -> None:
        super().__init__(name, data, encoding)
        self.end = line_end(self.raw)
        self.text = self.raw.replace("\r\n" if self.end == "\n" else "\r", "\n")

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    def edited(self, edits: Sequence[Edit], seen: Seen | None) -> bytes:
        """All edits name places in the file as it is now."""
        spans = sorted(span for edit in edits for span in self._spans(edit, seen))
        if any(first[1] > second[0] or first[0] == second[0] for first, second in pairwise(spans)):
            raise Refusal("Two edits overlap, so none was made. Join them into one.")
        shifts = [found.start() - n for n, found in enumerate(re.finditer("\r\n", self.raw))]
        parts, char, byte = [], 0, len(self.encoding.mark)
        kept = 0
        for span in spans:
            start, end, new = self._narrowed(*span)
            start, end = (at + bisect_left(shifts, at) for at in (start, end))
            byte += len(self.old_bytes(self.raw[char:start]))
            parts += [self.data[kept:byte], self.new_bytes(self._with_endings(new, start, end))]
            kept = byte = byte + len(self.old_bytes(self.raw[start:end]))
            char = end
        return b"".join([*parts, self.data[kept:]])

    def shown(self, first: int, last: int) -> str:
        numbers = range(max(first, 1), min(last, len(self.lines), first + 80) + 1)
        return "\n".join(f"{self._anchor(n)}|{printable(self.lines[n - 1][:300]).rstrip()}" for n in numbers)

    def _spans(self, edit: Edit, seen: Seen | None) -> Iterator[Span]:
        if not isinstance(edit.new, str) or not isinstance(edit.anchor or edit.old, str):
            raise Refusal("An edit needs the text `new`, and either `old` (the exact text to replace) or `anchor`.")
        old, new = ((text or "").replace("\r\n", "\n") for text in (edit.old, edit.new))
        refuse_copied_anchor(f"{old}\n{new}", self.text)
        start, end = self._range(edit.anchor, seen) if edit.anchor else (0, len(self.text))
        if edit.anchor and not old:
            ended = self.text[start:end].endswith("\n")
            yield start, end, new and new.removesuffix("\n") + "\n" * ended
            return
        if not old and self.text:
            raise Refusal("`old` is empty. To add text, give a nearby line as `old` and repeat it in `new`.")
        if (at := self.text.find(old, start, end)) < 0:
            yield from self._lookalikes(old, new, start, end, every=edit.replace_all)
            return
        if not edit.replace_all and self.text.find(old, at + 1, end) >= 0:
            raise self._ambiguous(re.finditer(re.escape(old), self.text))
        while at >= 0:
            yield at, at + len(old), new
            at = self.text.find(old, at + max(len(old), 1), end)

    def _lookalikes(self, old: str, new: str, start: int, end: int, *, every: bool) -> Iterator[Span]:
        """Where `old` is stored with other accents, spaces or invisible characters. What stays keeps its spelling."""
        if MARK in old:
            raise Refusal(f"{MARK} stands for a secret that you cannot see. Leave it out of `old` and `new`.")
        if old in self.text:
            raise Refusal("`old` is not at that anchor. Correct the anchor, or leave it out.")
        if folded(old) not in folded(self.text[start:end]):
            raise Refusal(f"`old` is not in '{self.name}'. Copy it exactly. The nearest lines:\n{self._near(old)}")
        if not (places := list(lookalike_pattern(old).finditer(self.text, start, end))):
            raise Refusal(
                f"`old` differs invisibly from the text in '{self.name}'. It is '{spelt_out(old[:300])}', "
                f"and the nearest lines are:\n{spelt_out(self._near(folded(old)))}"
            )
        if len(places) > 1 and not every:
            raise self._ambiguous(places)
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        before_change, before_tail = lookalike_pattern(old[:head]), lookalike_pattern(old[: len(old) - tail])
        for place in places:
            first, last = before_change.match(place[0]), before_tail.match(place[0])
            kept = first[0] + new[head : len(new) - tail] + place[0][last.end() :] if first and last else new
            yield place.start(), place.end(), kept

    def _ambiguous(self, places: Iterable[re.Match[str]]) -> Refusal:
        numbers = dict.fromkeys(self.text.count("\n", 0, place.start()) + 1 for place in islice(places, 8))
        return Refusal(
            f"`old` is in '{self.name}' more than once. Add the lines around it, give `anchor`, or set "
            "`replace_all`. It is at:\n" + "\n".join(self.shown(n, n) for n in numbers)
        )

    def _range(self, text: str, seen: Seen | None) -> tuple[int, int]:
        found = RANGE.fullmatch(text.strip())
        if not found or not 0 < int(found[1]) <= int(found[3] or found[1]):
            raise Refusal(f"'{text[:60]}' is no anchor. Give `old`, the exact text to replace, instead.")
        first, last = int(found[1]), int(found[3] or found[1])
        moved = (self._anchor(first), self._anchor(last)) != (f"{first}:{found[2]}", f"{last}:{found[4] or found[2]}")
        # The two ends say nothing about the lines between them, but the read that showed those does.
        if moved or (seen and last - first > 1 and not seen.among(self._plain).issuperset(range(first + 1, last))):
            top = max(min(first, len(self.lines)) - 3, 1)
            if seen is not None:
                seen.add(top, self._plain[top - 1 : last + 3])
            raise Refusal(
                f"'{self.name}' has changed since it was read, or you have not seen all of these lines. "
                f"Use these fresh anchors:\n{self.shown(top, last + 3)}"
            )
        return self._starts[first - 1], self._starts[last]

    @cached_property
    def _plain(self) -> list[str]:
        return lines_of(self.text)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    @cached_property
    def _breaks(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.raw)]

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
        near = self._breaks[min(bisect_left(self._breaks, end), len(self._breaks) - 1)] if self._breaks else -1
        usual = "\r\n" if near > 0 and self.raw[near - 1] == "\r" else "\n"
        endings = iter(re.findall("\r?\n", self.raw[start:end]))
        return re.sub("\n", lambda _: next(endings, usual), new)


def _shared(one: str, other: str) -> int:
    """How many characters two texts start with in common."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
