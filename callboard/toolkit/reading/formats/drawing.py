"""What Word, PowerPoint and Excel draw alike: shapes with text, tables on slides, pictures, charts and diagrams."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from callboard.toolkit.reading import notation
from callboard.toolkit.reading.formats import charts, equations
from callboard.toolkit.reading.formats.package import NOTHING, Links, Package, attribute, link_id
from callboard.toolkit.reading.notation import (
    MERGED_LEFT,
    Look,
    Run,
    attachment,
    bullet,
    hidden,
    join,
    link,
    merged,
    table_row,
)
from callboard.toolkit.reading.numerals import numeral

NUMERALS = {"alphaLc": "lowerLetter", "alphaUc": "upperLetter", "romanLc": "lowerRoman", "romanUc": "upperRoman"}
PUNCTUATION = {"ParenBoth": "({})", "ParenR": "{})", "Period": "{}."}
BULLETS = ("buNone", "buChar", "buBlip", "buAutoNum")
YES = ("1", "true")
BLENDS_IN = "blendsIn"
"""An attribute of ours for a run in white on white, which only the reader of a whole slide can tell."""


def lines(package: Package, links: Links, parent: Element) -> Iterator[str]:
    """The text of all shapes within `parent`."""
    counts: dict[int, tuple[object, int]] = {}
    styles = parent.findall("lstStyle")
    above: dict[int, str] = {}
    for element in parent:
        if element.tag == "p":
            if (text := join(_runs(element, links))).strip():
                yield _label(next(element.iterfind("pPr"), NOTHING), styles, counts) + text
        elif element.tag == "tr":
            yield table_row(_cells(package, links, element, above))
        elif (
            any(about.get("hidden") in YES for about in element.iterfind("*/cNvPr"))
            and element.find("*/*/cNvPr") is None
        ):
            yield from map(hidden, lines(package, links, element))
        else:
            yield from described(package, links, element)
            yield from lines(package, links, element)


def described(package: Package, links: Links, element: Element) -> Iterator[str]:
    """What an element stands for, if that lies in its attributes or in another part."""
    if element.tag in ("cNvPr", "docPr"):
        if element.get("descr"):
            yield f"[Picture: {element.get('descr')}]"
        if address := _address(element, links):
            yield link("[Link]", address)
    elif element.tag in ("blip", "imagedata"):
        _, part = links.get(attribute(element, "embed") or link_id(element), ("", ""))
        yield notation.picture(part) if part.lower() in package.parts else "[Picture]"
    elif element.tag in ("oleObj", "OLEObject", "oleObject"):
        yield from filter(None, [embedded(package, links, element)])
    elif element.tag in ("chart", "relIds"):
        _, part = links.get(attribute(element, "dm") or link_id(element), ("", ""))
        if part.lower() not in package.parts:
            return
        root = package.xml(part)
        if element.tag == "relIds":
            yield from _diagram(root)
            return
        axes = {text: name for tag, name in charts.AXES.items() for text in root.iterfind(f".//{tag}//p")}
        texts = ((axes.get(paragraph, ""), join(_runs(paragraph, {}))) for paragraph in root.iter("p"))
        words = " | ".join(axis + text for axis, text in texts if text)
        yield f"[{charts.kind(root)}{': ' * bool(words)}{words}]"
        yield from charts.series(root)


def on_sheet(package: Package, sheet: str) -> Iterator[str]:
    """The charts, pictures and text boxes of a worksheet."""
    for part in package.linked(sheet, "drawing"):
        for anchor in package.xml(part):
            text = "\n".join(lines(package, package.links(part), anchor))
            if text and anchor.find(".//compatExt") is None:
                yield text if anchor.find(".//txBody") is None else f"[Text box: {text}]"


def _diagram(root: Element) -> Iterator[str]:
    """SmartArt as an outline. Its points are stored in any order; the connections say which is under which."""
    words = {
        point.get("modelId"): " ".join(filter(None, (join(_runs(each, {})) for each in point.iter("p"))))
        for point in root.iter("pt")
    }
    below = defaultdict(list)
    for edge in sorted(root.iter("cxn"), key=lambda edge: int(edge.get("srcOrd", 0))):
        if edge.get("type", "parOf") == "parOf":
            below[edge.get("srcId")].append(edge.get("destId"))
    children = {child for each in below.values() for child in each}
    waiting = [(point, 0) for point in reversed(words) if point not in children]
    yield "[Diagram]"
    while waiting:
        point, depth = waiting.pop()
        if text := words.get(point):
            yield f"{'  ' * min(depth, 20)}- {text}"
        waiting += [(child, depth + bool(text)) for child in reversed(below.pop(point, []))]


def embedded(package: Package, links: Links, element: Element) -> str:
    _, part = links.get(link_id(element), ("", ""))
    info = package.parts.get(part.lower())
    return attachment(posixpath.basename(part), info.file_size) if info else part and link("[Linked file]", part)


def _cells(package: Package, links: Links, row: Element, above: dict[int, str]) -> Iterator[str]:
    for column, cell in enumerate(row.iterfind("tc")):
        if cell.get("hMerge") in YES:
            yield MERGED_LEFT
        elif cell.get("vMerge") in YES:
            yield merged(above.get(column, ""))
        else:
            above[column] = " ".join(lines(package, links, cell))
            yield above[column]


def _runs(parent: Element, links: Links) -> Iterator[Run]:
    for element in parent:
        if element.tag == "oMath":
            yield equations.from_office(element), Look()
        elif element.tag == "br":
            yield "\n", Look()
        elif element.tag in ("r", "fld"):
            properties, text = next(element.iterfind("rPr"), NOTHING), element.findtext("t", "")
            shift = float(properties.get("baseline", "0").rstrip("%"))
            look = Look(
                script="^" if shift > 0 else "_" if shift < 0 else "",
                struck=properties.get("strike", "noStrike") != "noStrike",
                hidden=_has_no_ink(properties),
                link=_address(properties, links),
                white=BLENDS_IN in properties.attrib,
            )
            # A run names one font for its letters, and another for the symbols that are stored at U+F0xx.
            for place, piece in enumerate(re.split("([\uf020-\uf0ff]+)", text)):
                fonts = (attribute(properties.find(kind), "typeface") for kind in ("sym", "latin")[1 - place % 2 :])
                yield piece, look._replace(font=next(filter(None, fonts), ""))
        else:
            yield from _runs(element, links)


def _has_no_ink(properties: Element) -> bool:
    clear = properties.find("noFill") is not None or properties.find("solidFill/*/alpha[@val='0']") is not None
    return clear and all(line.find("noFill") is not None for line in properties.iterfind("ln"))


def _address(holder: Element, links: Links) -> str:
    kind, address = links.get(link_id(next(holder.iterfind("hlinkClick"), NOTHING)), ("", ""))
    return address if kind == "hyperlink" and not address.startswith("#") else ""


def _label(properties: Element, styles: list[Element], counts: dict[int, tuple[object, int]]) -> str:
    """A paragraph's indent and number. A list goes on for as long as the items at its level are numbered alike."""
    depth = min(int(properties.get("lvl", 0)), 8)
    levels = [properties, *(level for style in styles for level in style.iterfind(f"lvl{depth + 1}pPr"))]
    rule = next((each for level in levels for each in level if each.tag in BULLETS), NOTHING)
    last, count = counts.get(depth, (None, 0))
    for level in range(depth, 9):
        counts.pop(level, None)
    if rule.tag != "buAutoNum":
        drawn = bullet(rule.get("char", ""), attribute(properties.find("buFont"), "typeface"))
        return "  " * depth + f"{drawn} " * (rule.tag in ("buChar", "buBlip"))
    style, start = rule.get("type", ""), int(rule.get("startAt", 1))
    count = count + 1 if last == (style, start) else start
    counts[depth] = (style, start), count
    form = next((form for ending, form in PUNCTUATION.items() if style.endswith(ending)), "{}")
    return f"{'  ' * depth}{form.format(numeral(count, NUMERALS.get(style[:7], 'decimal')))} "
