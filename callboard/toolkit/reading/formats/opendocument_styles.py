"""OpenDocument's styles, which hold the look of text and the rules by which lists and headings are numbered."""

import re
from collections import defaultdict
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import NOTHING, attribute
from callboard.toolkit.reading.notation import Look, bullet
from callboard.toolkit.reading.numerals import BY_SAMPLE, numeral

HEADINGS = ""
"""The name that the rules for numbering headings go by here."""


class Styles:
    def __init__(self, holders: Iterable[Element]) -> None:
        self._styles: dict[str, Element] = {}
        self._levels: dict[str, dict[int, Element]] = defaultdict(dict)
        self._fonts: dict[str, str] = {}
        self._looks: dict[tuple[str, Look], Look] = {}
        self._fills: dict[str, bool] = {}
        for holder in holders:
            self.add(holder)

    def add(self, holder: Element) -> None:
        self._looks.clear()
        self._fills.clear()
        for element in holder.iter():
            name = attribute(element, "name")
            if element.tag == "style":
                self._styles[name] = element
            elif element.tag == "font-face":
                self._fonts[name] = attribute(element, "font-family").strip("'")
            elif element.tag in ("list-style", "outline-style"):
                levels = {int(attribute(level, "level") or 1): level for level in element}
                self._levels[name if element.tag == "list-style" else HEADINGS] = levels

    def setting(self, style: str, properties: str, name: str) -> str:
        """A value from this style or the nearest of its parents that has it."""
        for _ in range(20):  # Styles can be each other's parents.
            found = self._styles.get(style, NOTHING)
            if (text := attribute(found.find(properties), name)) or found is NOTHING:
                return text
            style = attribute(found, "parent-style-name")
        return ""

    def look(self, style: str, look: Look) -> Look:
        if (style, look) not in self._looks:
            names = "text-position", "text-line-through-style", "display", "font-name", "font-family"
            position, line, display, font, family = (self.setting(style, "text-properties", name) for name in names)
            new = look._replace(font=family.strip("'") or self._fonts.get(font, font) or look.font)
            if position:
                shift = position.split()[0]
                new = new._replace(script="" if shift == "0%" else "_" if shift.startswith(("sub", "-")) else "^")
            new = new._replace(struck=line != "none" if line else look.struck, hidden=look.hidden or display == "none")
            if colour := self.setting(style, "text-properties", "color"):
                new = new._replace(white=colour.lower() == "#ffffff")
            self._looks[style, look] = new._replace(filled=look.filled or self.fills(style))
        return self._looks[style, look]

    def fills(self, style: str) -> bool:
        """Whether the style puts anything but white behind what it is given to."""
        if style not in self._fills:
            kinds = "text", "paragraph", "table-cell", "table-row", "table", "section"
            colours = {self.setting(style, f"{kind}-properties", "background-color") for kind in kinds}
            for kind in ("graphic-properties", "drawing-page-properties"):
                fill = self.setting(style, kind, "fill")
                colours.add(self.setting(style, kind, "fill-color") or fill if fill == "solid" else fill)
            self._fills[style] = bool(colours - {"", "none", "transparent", "#ffffff"})
        return self._fills[style]

    def label(self, style: str, depth: int, counts: dict[int, int], start: str) -> str:
        """Count one more item in `counts`, and return what stands before it. `start` is a number set for this item."""
        levels = self._levels[style]
        for place in range(1, depth + 1):
            first = int(attribute(levels.get(place), "start-value") or 1)
            counts[place] = counts[place] + (place == depth) if place in counts else first
        counts[depth] = int(start or counts[depth])
        for place in [place for place in counts if place > depth]:
            del counts[place]
        level = levels.get(depth, NOTHING)
        if not attribute(level, "num-format"):
            drawn = bullet(attribute(level, "bullet-char"), attribute(level.find("text-properties"), "font-name"))
            return "" if style == HEADINGS or level.tag.endswith("number") else f"{drawn} "

        def number(place: int) -> str:
            style = BY_SAMPLE.get(attribute(levels.get(place), "num-format"), "decimal")
            return numeral(counts.get(place, 1), style)

        if form := attribute(level, "num-list-format"):
            return re.sub(r"%(\d+)%", lambda found: number(int(found[1])), form) + " "
        shown = range(max(depth - int(attribute(level, "display-levels") or 1), 0) + 1, depth + 1)
        numbers = ".".join(filter(None, map(number, shown)))
        return f"{attribute(level, 'num-prefix')}{numbers}{attribute(level, 'num-suffix')} "
