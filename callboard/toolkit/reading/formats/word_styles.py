"""Word's styles, from which a run inherits its look and a paragraph its place in a list."""

import re
from functools import cache
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import attribute, is_on, value
from callboard.toolkit.reading.notation import PLAIN, Look, Script

SCRIPTS: dict[str, Script] = {"superscript": "^", "subscript": "_"}


class Styles:
    def __init__(self, root: Element) -> None:
        self._styles = {attribute(style, "styleId"): style for style in root.iter("style")}
        self.chain, self._inherited = cache(self._chain), cache(self._inherit)

    def _chain(self, name: str) -> list[Element]:
        """A style and those that it is based on, the nearest first."""
        found: list[Element] = []
        while (style := self._styles.get(name)) is not None and style not in found:
            found.append(style)
            name = value(style, "basedOn")
        return found

    def heading_level(self, name: str) -> int:
        names = (value(style, "name").lower() for style in self.chain(name)[:1])
        heading = re.fullmatch(r"heading (\d)|title", next(names, ""))
        return int(heading[1] or 1) if heading else 0

    def look(self, properties: Element | None, outer: Look) -> Look:
        """The look of a run with these properties, within a paragraph or link that looks like `outer`."""
        if properties is None:
            return outer
        return _changed(self._inherited(value(properties, "rStyle"), outer), properties)

    def paragraph_look(self, name: str) -> Look:
        return self._inherited(name, PLAIN)

    def shades_table(self, properties: Element) -> bool:
        """Whether a table with these properties has a fill, or a style that fills any of its cells."""
        holders = [properties, *self.chain(value(properties, "tblStyle"))]
        return any(is_filled(shading) for holder in holders for shading in holder.iter("shd"))

    def _inherit(self, name: str, look: Look) -> Look:
        for style in reversed(self.chain(name)):
            if any(map(is_filled, style.iterfind("pPr/shd"))):
                look = look._replace(filled=True)
            for properties in style.iterfind("rPr"):
                look = _changed(look, properties)
        return look


def is_filled(shading: Element) -> bool:
    colours = {attribute(shading, "fill").lower(), attribute(shading, "val").lower()}
    return bool(colours - {"", "auto", "ffffff", "white", "none", "clear", "nil"})


def _changed(look: Look, properties: Element) -> Look:
    for setting in properties:
        match setting.tag:
            case "vertAlign":
                look = look._replace(script=SCRIPTS.get(attribute(setting, "val"), ""))
            case "position" if re.fullmatch(r"-?([4-9]|\d\d+)", shift := attribute(setting, "val")):
                look = look._replace(script="_" if shift.startswith("-") else "^")  # By two points or more.
            case "strike":
                look = look._replace(struck=is_on(setting))
            case "dstrike" if is_on(setting):
                look = look._replace(struck=True)
            case "vanish":
                look = look._replace(hidden=is_on(setting))
            case "color":
                look = look._replace(white=attribute(setting, "val").upper() == "FFFFFF")
            case "shd" | "highlight" if is_filled(setting):
                look = look._replace(filled=True)
            case "rFonts":
                look = look._replace(font=attribute(setting, "ascii") or attribute(setting, "hAnsi") or look.font)
    return look
