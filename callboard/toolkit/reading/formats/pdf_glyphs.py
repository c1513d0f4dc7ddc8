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
from pdfminer.utils import Matrix, Point, Rect, apply_matrix_pt, apply_matrix_rect, get_bound

from callboard.toolkit.reading.symbols import FONTS, symbol_text

FILLED, INVISIBLE = 0, 3
WHITE = {"DeviceGray": 1, "DeviceRGB": (1, 1, 1), "DeviceCMYK": (0, 0, 0, 0)}
MOST_BACKDROPS = 500
SPECIAL = re.compile("[\0\ufb00-\ufb06]")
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
    hidden: bool = False
    white: bool = False


class Field(NamedTuple):
    """An entry in a form, and the box that it stands in."""

    text: str
    box: Rect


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
        self.backdrops: list[Rect] = []
        """Where there is a picture or a colour, against which white text shows."""
        self._recognized = self._white = False
        self._blank: list[tuple[int, Point]] = []
        self._outer: list[Matrix | None] = []

    def add_rule(self, left: float, right: float, height: float) -> None:
        self.rules[math.floor(height)].append(Rule(left, right, height))

    def mark_hidden(self) -> None:
        """Text without ink, or in white, is marked unless it lies on something."""
        for index, (x, y) in self._blank if len(self.backdrops) < MOST_BACKDROPS else ():
            if not any(left <= x <= right and low <= y <= high for left, low, right, high in self.backdrops):
                glyph = self.glyphs[index]
                self.glyphs[index] = glyph._replace(hidden=glyph.recognized, white=not glyph.recognized)

    def render_image(self, *_: Any) -> None:
        if self.ctm:
            self.backdrops.append(apply_matrix_rect(self.ctm, (0, 0, 1, 1)))

    def begin_figure(self, *_: Any) -> None:
        self._outer.append(self.ctm)

    def end_figure(self, *_: Any) -> None:
        self.ctm = self._outer.pop()

    def paint_path(self, state: Any, stroke: bool, fill: bool, evenodd: bool, path: Sequence[Any]) -> None:
        if self.ctm and (points := [apply_matrix_pt(self.ctm, step[-2:]) for step in path if len(step) > 2]):
            left, low, right, high = get_bound(points)
            if len(path) <= 6 and high - low < 2 < right - left:
                self.add_rule(left, right, (low + high) / 2)
            elif (fill and not _is_white(state)) or (stroke and state.linewidth > 4):
                reach = state.linewidth * stroke
                self.backdrops.append((left - reach, low - reach, right + reach, high + reach))

    def render_string(self, textstate: Any, text: Any, space: Any, state: Any) -> None:
        self._recognized, self._white = textstate.render == INVISIBLE, textstate.render == FILLED and _is_white(state)
        super().render_string(textstate, text, space, state)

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
            if self._recognized or self._white:
                self._blank.append((len(self.glyphs), (x + (a + c) * size / 4, y + (b + d) * size / 4)))
            angle = round(math.degrees(math.atan2(sin, cos)))
            self.glyphs.append(
                Glyph(text, left, left + step * scale, y * cos - x * sin, height, angle, self._recognized)
            )
        return advance


class Interpreter(PDFPageInterpreter):
    def do_sh(self, name: object) -> None:
        """pdfminer skips a gradient, and does not track how far it reaches."""
        if isinstance(self.device, Drawing):
            self.device.backdrops.append((-math.inf, -math.inf, math.inf, math.inf))


def _is_white(state: Any) -> bool:
    return state.ncs.name in WHITE and state.ncolor == WHITE[state.ncs.name]


@lru_cache(maxsize=4096)
def _text(font: PDFFont, cid: int) -> str:
    name = re.sub(r"^\w{6}\+|[-,](Regular|Bold|Italic).*", "", str(font.fontname))
    name = re.sub(r"(?<=dings)(\d)$", r" \1", name)
    standard = name in ("Symbol", "ZapfDingbats") and not font.descriptor.get("FontFile3")
    if standard and not getattr(font, "unicode_map", None):
        return symbol_text(chr(cid), name)  # pdfminer does not know these fonts' own encodings.
    try:
        text: str = font.to_unichr(cid)
    except PDFUnicodeNotDefined:
        return "\ufffd"
    if SYMBOL_FONT.fullmatch(name) and text.isascii() and text.isalpha():
        return symbol_text(text, "Symbol")  # The font has no Latin letters, so this is the key that was typed.
    if "\uf020" <= text <= "\uf0ff" or ("dings" in name and name.lower() in FONTS):
        return symbol_text(text, name)
    return unicodedata.normalize("NFKC", text).replace("\0", "") if SPECIAL.search(text) else text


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
        Interpreter(self._resources, drawing).render_contents(page.resources, page.contents)
        drawing.mark_hidden()
        return drawing
