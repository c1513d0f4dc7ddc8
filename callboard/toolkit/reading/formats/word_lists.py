"""The numbers that Word prints before list items. The file holds only the rules, so they are counted here."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import NOTHING, attribute, is_on, value
from callboard.toolkit.reading.notation import bullet
from callboard.toolkit.reading.numerals import numeral


class Lists:
    def __init__(self, numbering: Element) -> None:
        definitions = {attribute(each, "abstractNumId"): each for each in numbering.iter("abstractNum")}
        by_style = {value(each, "styleLink"): each for each in definitions.values()}
        self._levels: dict[str, dict[int, Element]] = defaultdict(dict)
        self._restarts: dict[str, dict[int, int]] = defaultdict(dict)
        self._counts: dict[str, dict[int, int]] = {}
        # Lists that use one definition count on from each other, unless one is set to start anew.
        shared: dict[Element, dict[int, int]] = defaultdict(dict)
        for use in numbering.iter("num"):
            name, definition = attribute(use, "numId"), definitions.get(value(use, "abstractNumId"), NOTHING)
            if style := value(definition, "numStyleLink"):
                definition = by_style.get(style, definition)
            self._counts[name] = shared[definition]
            for level in definition.iter("lvl"):
                self._levels[name][int(attribute(level, "ilvl") or 0)] = level
            for change in use.iter("lvlOverride"):
                depth = int(attribute(change, "ilvl") or 0)
                self._levels[name].update((depth, level) for level in change.iter("lvl"))
                if start := value(change, "startOverride") or value(change, "lvl/start"):
                    self._restarts[name][depth] = int(start)
        self._begun: set[tuple[str, int]] = set()

    def depth_for(self, name: str, style: str) -> int:
        """The level of a list that is tied to a paragraph style."""
        return next((depth for depth, level in self._levels[name].items() if value(level, "pStyle") == style), 0)

    def label(self, name: str, depth: int) -> str:
        """Count one more item of this list, and return what stands before it."""
        levels = self._levels[name]
        if (level := levels.get(depth)) is None:
            return ""
        counts = self._counted(name, depth)
        if value(level, ".//numFmt") == "bullet":
            return bullet(value(level, "lvlText"), attribute(level.find("rPr/rFonts"), "ascii"))

        def number(found: re.Match[str]) -> str:
            place = int(found[1]) - 1
            form = levels.get(place, level).find(".//numFmt")
            style, count = attribute(form, "val"), counts.get(place, self._start(name, place))
            if zeros := re.match("0+1", attribute(form, "format")):
                return str(count).zfill(len(zeros[0]))
            return numeral(count, "decimal" if is_on(level.find("isLgl")) and style != "decimalZero" else style)

        return re.sub("%([1-9])", number, value(level, "lvlText"))

    def _counted(self, name: str, depth: int) -> dict[int, int]:
        counts = self._counts[name]
        for place in range(depth + 1):
            if place in self._restarts[name] and (name, place) not in self._begun:
                counts.pop(place, None)
            self._begun.add((name, place))
            counts[place] = counts[place] + (place == depth) if place in counts else self._start(name, place)
        for place in [place for place in counts if place > depth]:
            # A level starts anew after any item above it, or only after those down to the level that it names.
            if depth < int(value(self._levels[name].get(place, NOTHING), "lvlRestart") or place):
                del counts[place]
        return counts

    def _start(self, name: str, depth: int) -> int:
        return self._restarts[name].get(depth, int(value(self._levels[name].get(depth, NOTHING), "start") or 0))
