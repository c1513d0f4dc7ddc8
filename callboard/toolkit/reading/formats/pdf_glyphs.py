"""What a PDF page draws, and where, as pdfminer works it out. pypdf gives text, but not the place of each letter."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from pdfminer.pdfdevice import PDFTextDevice
from pdfminer.pdfdocument import PDFDocument
from pdfminer.pdffont import PDFFont, PDFUnicodeNotDefined
from pdfminer.pdfinterp import PDFPageInterpreter, PDFResourceManager
from pdfminer.pdfpage import PDFPage
from pdfminer.pdfparser import PDFParser
from pdfminer.utils import Matrix, apply_matrix_pt

from callboard.toolkit.reading.symbols import symbol_text

INVISIBLE = 3
SPECIAL = re.compile("[\0\ufb00-\ufb06\uf020-\uf0ff]")
SYMBOL_FONT = re.compile("Symbol(MT)?|OpenSymbol|StandardSym.*")


class Glyph(NamedTuple):
    """Its place is measured along its line and across it, so that turned and vertical text is laid out like any."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    angle: int
    recognized: bool
    """Laid invisibly over a scan by OCR, whose sizes and baselines are rough."""


class Rule(NamedTuple):
    """A thin level line, which may strike text out."""

    left: float
    right: float
    height: float


class Drawing(PDFTextDevice):
    def __init__(self, resources: PDFResourceManager) -> None:
        super().__init__(resources)
        self.glyphs: list[Glyph] = []
        self.rules: dict[int, list[Rule]] = defaultdict(list)
        """By their height, rounded down."""
        self._recognized = False
        self._outer: list[Matrix | None] = []

    def add_rule(self, left: float, right: float, height: float) -> None:
        self.rules[math.floor(height)].append(Rule(left, right, height))

    def begin_figure(self, *_: Any) -> None:
        self._outer.append(self.ctm)

    def end_figure(self, *_: Any) -> None:
        self.ctm = self._outer.pop()

    def paint_path(self, state: Any, stroke: bool, fill: bool, evenodd: bool, path: Sequence[Any]) -> None:
        if self.ctm and 1 < len(path) <= 6:
            points = [apply_matrix_pt(self.ctm, step[-2:]) for step in path if len(step) > 2]
            across, up = [x for x, _ in points], [y for _, y in points]
            if points and max(up) - min(up) < 2 < max(across) - min(across):
                self.add_rule(min(across), max(across), (min(up) + max(up)) / 2)

    def render_string(self, textstate: Any, *rest: Any) -> None:
        self._recognized = textstate.render == INVISIBLE
        super().render_string(textstate, *rest)

    def render_char(
        self, matrix: Matrix, font: PDFFont, size: float, scaling: float, rise: float, cid: int, *_: Any
    ) -> float:
        advance = font.char_width(cid) * size * scaling
        a, b, c, d, x, y = matrix
        x, y = x + c * rise, y + d * rise
        along, across, step = ((-c, -d), (a, b), -advance) if font.is_vertical() else ((a, b), (c, d), advance)
        scale = math.hypot(*along)
        if scale and (text := _text(font, cid)):
            cos, sin = along[0] / scale, along[1] / scale
            left, height = x * cos + y * sin, abs(size) * math.hypot(*across)
            if hasattr(font, "matrix"):  # A Type 3 font has its own units, so its size says little.
                height = max(height, abs(font.get_height() * size) * math.hypot(*across))
            angle = round(math.degrees(math.atan2(sin, cos)))
            self.glyphs.append(
                Glyph(text, left, left + step * scale, y * cos - x * sin, height, angle, self._recognized)
            )
        return advance


@lru_cache(maxsize=4096)
def _text(font: PDFFont, cid: int) -> str:
    name = re.sub(r"^\w{6}\+|[-,](Regular|Bold|Italic).*", "", str(font.fontname))
    if name == "Symbol" and not getattr(font, "unicode_map", None) and not font.descriptor.get("FontFile3"):
        return symbol_text(chr(cid), name)  # pdfminer does not know this standard font's own encoding.
    try:
        text: str = font.to_unichr(cid)
    except PDFUnicodeNotDefined:
        return "\ufffd"
    if SYMBOL_FONT.fullmatch(name) and text.isascii() and text.isalpha():
        return symbol_text(text, "Symbol")  # The font has no Latin letters, so this is the key that was typed.
    if not SPECIAL.search(text):
        return text
    if "\uf020" <= text <= "\uf0ff":
        return symbol_text(text, re.sub(r"(?<=\D)(\d)$", r" \1", name))
    return unicodedata.normalize("NFKC", text).replace("\0", "")


class Drawings:
    def __init__(self, file: BinaryIO) -> None:
        self._document, self._resources = PDFDocument(PDFParser(file)), PDFResourceManager()

    def of(self, number: int) -> Drawing:
        """The page that is the object with this number, in the coordinates that its annotations have."""
        settings: dict[str, Any] = {}
        holder: Any = self._document.getobj(number)
        for _ in range(50):
            settings = {**holder, **settings}
            if "Parent" not in holder:
                break
            holder = holder["Parent"].resolve()
        page, drawing = PDFPage(self._document, number, settings, None), Drawing(self._resources)
        PDFPageInterpreter(self._resources, drawing).render_contents(page.resources, page.contents)
        return drawing
