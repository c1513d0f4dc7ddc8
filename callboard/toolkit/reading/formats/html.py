"""A web page or an e-mail's body as text with its headings, lists, tables and links.

HTML files in the workspace are read as written, since they are there to be edited.
"""

import contextlib
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from urllib.parse import urljoin
from xml.etree.ElementTree import Element, TreeBuilder

from callboard.toolkit.encoding import text_of
from callboard.toolkit.reading.formats.equations import from_mathml
from callboard.toolkit.reading.notation import PLAIN, Look, Run, Spans, box, join
from callboard.toolkit.reading.numerals import BY_SAMPLE, numeral
from callboard.toolkit.reading.page import WorkspaceFileKind
from callboard.toolkit.reading.source import ReadSource

UNSEEN = {"script", "style", "template", "svg", "datalist"}
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
BLOCK = re.compile(
    "p|div|br|hr|li|tr|t[dh]|h[1-6]|title|pre|d[dtl]|table|caption|[ou]l|section|article|aside|blockquote|header|footer"
    "|main|nav|form|fieldset|legend|figure|figcaption|details|summary|address|center"
)
# HTML lets these end tags be left out. A start tag ends the first elements, unless one of the second lies between.
IMPLIED_ENDS = {
    "li": ({"li"}, {"ul", "ol", "table"}),
    "option": ({"option"}, {"select"}),
    "a": ({"a"}, {"table"}),
    "p": ({"p"}, {"table", "div"}),
    "tr": ({"tr"}, {"table"}),
    **dict.fromkeys(("td", "th"), ({"td", "th"}, {"table"})),
    **dict.fromkeys(("dd", "dt"), ({"dd", "dt"}, {"dl", "table"})),
}
MEANINGFUL = re.compile(r"line-through|vertical-align:\s*su|Symbol|Wingdings|display:\s*none|visibility:\s*hidden")
SHOWING = re.compile(r"display:\s*+(?!none)|visibility:\s*visible")
DEEPEST = 200


def read(source: ReadSource) -> Iterator[str]:
    source.kind, source.format = WorkspaceFileKind.TEXT, "html"
    yield from lines_of(text_of(source.head(-1), source.request.encoding), source.name)


def lines_of(html: str, url: str = "") -> list[str]:
    tree = Tree()
    tree.feed(html)
    tree.close()
    root = tree.root()
    with contextlib.suppress(ValueError):
        url = urljoin(url, next((base.get("href", "") for base in root.iter("base")), ""))
    _apply_classes(root)
    return Text(url).of(root, PLAIN)


def _apply_classes(root: Element) -> None:
    """Copy the page's rules for plain classes and ids into each element's style. Those under `@media` may not hold.

    A class hides an element only if no rule anywhere may show it again.
    """
    sheets = "".join(each.text or "" for each in root.iter("style") if each.get("media", "all") in ("all", "screen"))
    rules: dict[str, str] = {}
    shown: set[str] = set()
    depth, selectors = 0, ""
    for text, brace in re.findall(r"([^{}]*+)([{}]|\Z)", re.sub(r"(?s)/\*.*?(\*/|\Z)|<!--|-->", "", sheets)):
        if brace == "{":
            selectors = text.rpartition(";")[2]
        elif SHOWING.search(text):
            shown.update(re.findall(r"[.#][\w-]+", selectors))
        if depth == 1 and brace == "}" and MEANINGFUL.search(text):
            for selector in selectors.split(","):
                rules[selector.strip()] = text[:1000] + ";"
        selectors *= brace == "{"
        depth = max(depth + (1 if brace == "{" else -1), 0)
    for element in root.iter() if rules else ():
        names = [*(f".{name}" for name in element.get("class", "").split()[:20]), f"#{element.get('id')}"]
        style = "".join(rules.get(tag + name, "") for name in names for tag in ("", element.tag))
        if SHOWING.search(element.get("style", "")) or any(name.partition(":")[0] in shown for name in names):
            style = re.sub("display|visibility", "", style)
        element.set("style", style + element.get("style", ""))


class Tree(HTMLParser):
    """Builds elements from tags that need not be closed."""

    def __init__(self) -> None:
        super().__init__()
        self._builder, self._open = TreeBuilder(), list[str]()
        self._builder.start("page", {})

    def root(self) -> Element:
        self._close_from(0)
        return self._builder.end("page")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._close(*IMPLIED_ENDS.get(tag, (set(), set())))
        self._close_from(DEEPEST)
        self._builder.start(tag, {name: value or "" for name, value in attrs})
        self._open.append(tag)
        if tag in VOID:
            self._close_from(len(self._open) - 1)

    def handle_endtag(self, tag: str) -> None:
        self._close({tag}, {"table"})

    def handle_data(self, data: str) -> None:
        self._builder.data(data)

    def _close(self, tags: set[str], bounds: set[str]) -> None:
        for depth in reversed(range(len(self._open) if tags else 0)):
            if self._open[depth] in tags:
                self._close_from(depth)
                return
            if self._open[depth] in bounds:
                return

    def _close_from(self, depth: int) -> None:
        while len(self._open) > depth:
            self._builder.end(self._open.pop())


class Text:
    """Collects the lines of one element."""

    def __init__(self, url: str) -> None:
        self._url, self._prefix, self._verbatim = url, "", 0
        self._lines: list[str] = []
        self._runs: list[Run] = []

    def of(self, element: Element, look: Look) -> list[str]:
        self._content(element, self._look(element, look))
        self._end_line()
        return self._lines

    def _end_line(self) -> None:
        text, self._runs = join(self._runs), []
        if text.strip():
            text = text.strip("\r\n") if self._verbatim else re.sub(r"[ \t\r\n\f]+", " ", text).strip()
            self._lines += (self._prefix + text).splitlines()
            self._prefix = ""

    def _content(self, parent: Element, look: Look) -> None:
        self._runs.append((parent.text or "", look))
        step = -1 if "reversed" in parent.attrib else 1
        number = _number(parent, "start", len(parent.findall("li")) if step < 0 else 1) - step
        for element in parent:
            label = "- " if element.tag == "li" else ""
            if label and parent.tag == "ol":
                number = _number(element, "value", number + step)
                label = f"{numeral(number, BY_SAMPLE.get(parent.get('type') or '1', 'decimal'))}. "
            if element.tag not in UNSEEN:
                self._element(element, self._look(element, look), label)
            self._runs.append((element.tail or "", look))

    def _element(self, element: Element, look: Look, label: str) -> None:
        tag = element.tag
        if (text := _drawn(element)) is not None:
            self._runs.append((text, look))
        elif BLOCK.fullmatch(tag):
            self._end_line()
            self._prefix += label + ("#" * int(tag[1]) + " " if tag[1:].isdigit() else "")
            self._verbatim += tag == "pre"
            # A table that holds tables, or has one column, only lays the page out.
            if tag == "table" and element.find(".//table") is None and any(len(tr) > 1 for tr in element.iter("tr")):
                self._table(element, look, Spans())
            else:
                self._content(element, look)
            self._end_line()
            self._verbatim -= tag == "pre"
            self._prefix = ""
        else:
            self._content(element, look)

    def _table(self, parent: Element, outer: Look, spans: Spans) -> None:
        for part in parent:
            look = self._look(part, outer)
            if part.tag == "tr":
                texts = (" ".join(Text(self._url).of(cell, look)) for cell in part)
                sizes = ((_number(cell, "rowspan", 1), _number(cell, "colspan", 1)) for cell in part)
                self._lines.append(spans.row((text, *size) for text, size in zip(texts, sizes, strict=True)))
            elif part.find(".//tr") is not None:
                self._table(part, look, spans)
            elif part.tag not in UNSEEN:
                self._lines += Text(self._url).of(part, look)

    def _look(self, element: Element, look: Look) -> Look:
        tag, style = element.tag, element.get("style", "").lower().replace(" ", "")
        if tag == "sup" or "vertical-align:super" in style:
            look = look._replace(script="^")
        if tag == "sub" or "vertical-align:sub" in style:
            look = look._replace(script="_")
        if tag in ("del", "s", "strike") or "line-through" in style:
            look = look._replace(struck=True)
        if "hidden" in element.attrib or "display:none" in style or "visibility:hidden" in style:
            look = look._replace(hidden=True)
        if colour := re.search(r"(?<![\w-])color:([#\w]+)", f"{style};color:{element.get('color', '').lower()}"):
            look = look._replace(white=colour[1] in ("white", "#fff", "#ffffff"))
        # A class may bring a background from a style sheet that is not at hand.
        if "background" in style or {"bgcolor", "background", "class"} & element.attrib.keys():
            look = look._replace(filled=True)
        if font := re.search("font-family:['\"]?([a-z0-9]+)", style):
            look = look._replace(font=font[1])
        if tag == "font":
            look = look._replace(font=element.get("face", look.font))
        if tag == "a" and not (target := element.get("href", "#")).startswith(("#", "javascript:", "data:")):
            with contextlib.suppress(ValueError):
                look = look._replace(link=urljoin(self._url, target.strip())[:2000])
        return look


def _drawn(element: Element) -> str | None:
    """The text of an element that a browser draws from its attributes or its structure."""
    match element.tag, element.get("type", "").lower():
        case "math", _:
            return from_mathml(element)
        case "img", _:
            return f"[Picture: {element.get('alt')}]" if element.get("alt") else ""
        case "input", "checkbox" | "radio":
            return box("checked" in element.attrib) + " "
        case "input", kind:
            return f" [{element.get('value')}] " if element.get("value") and kind not in ("hidden", "password") else ""
        case "select", _:
            options = list(element.iter("option"))
            return " ".join(f"{box('selected' in option.attrib)} {''.join(option.itertext())}" for option in options)
    return None


def _number(element: Element, name: str, default: int) -> int:
    found = re.match(r"\s*-?\d{1,9}", element.get(name, ""))
    return int(found[0]) if found else default
