"""What lies on top of a PDF page: form fields, notes, links and attached files."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.generic import NameObject, RectangleObject, TextStringObject

from callboard.toolkit.reading.formats import members
from callboard.toolkit.reading.formats.pdf_glyphs import Drawing, Field
from callboard.toolkit.reading.notation import box, hidden, link

HIDDEN, PUSH_BUTTON = 2, 1 << 16
NOWHERE = RectangleObject((0, 0, 0, 0))
DAMAGE = (AttributeError, KeyError, TypeError, ValueError, IndexError)


def strike_out(page: PageObject, drawing: Drawing) -> None:
    """Add the lines with which a reviewer has struck text out."""
    for note in _annotations(page, "/StrikeOut"):
        with contextlib.suppress(*DAMAGE):
            corners = [float(number) for number in note["/QuadPoints"]]
            for at in range(0, len(corners), 8):
                across, up = corners[at : at + 8 : 2], corners[at + 1 : at + 8 : 2]
                drawing.add_rule(min(across), max(across), (min(up) + max(up)) / 2)


def fields(page: PageObject) -> Iterator[Field]:
    for widget in _annotations(page, "/Widget"):
        with contextlib.suppress(*DAMAGE):
            if text := _field(widget):
                yield Field(_unless_hidden(widget, text), _box(widget))


def lines(page: PageObject, drawing: Drawing | None) -> Iterator[str]:
    for note in _annotations(page):
        with contextlib.suppress(*DAMAGE):
            text = ""
            if note["/Subtype"] == "/Link":
                address = note["/A"]["/URI"]
                address = address.decode(errors="replace") if isinstance(address, bytes) else str(address)
                text = f"[Link: {link(_words_under(note, drawing), address)}]"
            elif note["/Subtype"] not in ("/Popup", "/Widget") and note["/Contents"]:
                words = _words_under(note, drawing) if "/QuadPoints" in note else ""
                text = f"[Note{f' on {words!r}' * bool(words)}: {note['/Contents']}]"
            if text:
                yield _unless_hidden(note, text)


def _unless_hidden(note: Any, text: str) -> str:
    return hidden(text) if "/F" in note and note["/F"] & HIDDEN else text


def _box(note: Any) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = map(float, note.get("/Rect", NOWHERE).get_object())
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def attachments(document: PdfReader) -> dict[str, Any]:
    """The streams of the files that are attached to the document or pinned to a page, by name."""
    found: dict[str, Any] = {}
    specifications: list[Any] = []
    with contextlib.suppress(*DAMAGE):
        specifications = [file.pdf_object for file in document.attachment_list]
    specifications += [note.get("/FS") for page in document.pages for note in _annotations(page, "/FileAttachment")]
    for reference in specifications:
        with contextlib.suppress(*DAMAGE):
            file = reference.get_object()
            stream = next(iter(file["/EF"].values())).get_object()
            found[members.unused_name(str(file["/UF" if "/UF" in file else "/F"]), found)] = stream
    return found


def _annotations(page: PageObject, kind: str = "") -> Iterator[Any]:
    for reference in page.annotations or ():
        with contextlib.suppress(*DAMAGE):
            if (note := reference.get_object())["/Subtype"] == kind or not kind:
                yield note


def _field(widget: Any) -> str:
    """A field's full name, the label that its tooltip shows, and its value. A field inherits from its parents."""
    family = [widget]
    while "/Parent" in family[-1] and len(family) < 32:
        family.append(family[-1]["/Parent"])
    field = {key: each[key] for each in reversed(family) for key in ("/FT", "/Ff", "/V", "/TU", "/Opt") if key in each}
    name = ".".join(str(each["/T"]) for each in reversed(family) if "/T" in each)
    name += f" ({field['/TU']})" if field.get("/TU") else ""
    value = field.get("/V", TextStringObject(""))
    if field.get("/FT") == "/Btn":
        if field.get("/Ff", 0) & PUSH_BUTTON:
            return ""
        states = [state for state in widget["/AP"]["/N"] if state != "/Off"] if "/AP" in widget else []
        state = widget.get("/AS", value if value in states or not states else NameObject("/Off")).get_object()
        option = "".join(states[:1] or [value]).removeprefix("/")
        return (
            f"[Field {name}: {box(state not in ('/Off', ''))}{f' {option}' * (option not in ('', 'Yes', 'On', 'Off'))}]"
        )
    if field.get("/FT") == "/Sig":
        return f"[Field {name}: {'signed' if value else 'not signed'}]"
    choices = (choice.get_object() for choice in field.get("/Opt", ()))
    labels = {str(choice[0]): str(choice[1]) for choice in choices if isinstance(choice, list)}
    text = ", ".join(labels.get(str(each), str(each)) for each in (value if isinstance(value, list) else [value]))
    return f"[Field {name}: {text or '(empty)'}]"


def _words_under(note: Any, drawing: Drawing | None) -> str:
    left, low, right, high = _box(note)
    text, end = "", right
    for glyph in drawing.glyphs if drawing else ():
        if low < glyph.baseline + glyph.size / 4 < high and left < (glyph.left + glyph.right) / 2 < right:
            text, end = text + " " * (abs(glyph.left - end) > glyph.size / 6) + glyph.text, glyph.right
    return " ".join(text.split())[:200]
