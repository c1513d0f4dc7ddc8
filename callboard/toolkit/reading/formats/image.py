"""Pictures: a description, any recognized text, and the picture itself for a model that can see."""

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from PIL import ExifTags, Image, ImageOps

from callboard.toolkit.reading.extras import optional
from callboard.toolkit.reading.formats import aae
from callboard.toolkit.reading.page import WorkspaceMediaMetadata
from callboard.toolkit.reading.source import ReadSource, Unreadable

MOST_PIXELS = 120_000_000
LONGEST_SIDE = 1568
# EPS is left out because Pillow would run Ghostscript on it.
FORMATS = "PNG JPEG GIF WEBP BMP TIFF AVIF HEIF ICO PSD JPEG2000 PPM TGA"
EXIF = (
    "Make Model LensModel DateTimeOriginal DateTime OffsetTimeOriginal Orientation ExposureTime FNumber "
    "ISOSpeedRatings FocalLength Software Artist Copyright ImageDescription"
)
Image.MAX_IMAGE_PIXELS = None  # The limit below applies instead, once the size has been reported.


def read(source: ReadSource) -> Iterator[str]:
    if source.format in ("heic", "heif"):
        try:
            _heic_plugin().register_heif_opener()
        except Unreadable:
            yield from _without_picture(source)
            raise
    Image.init()
    picture = Image.open(source.file, formats=[name for name in FORMATS.split() if name in Image.OPEN])
    name, (width, height), mode = picture.format or source.format, picture.size, picture.mode
    picture.draft(None, (LONGEST_SIDE * 2, LONGEST_SIDE * 2))
    bomb = picture.width * picture.height > MOST_PIXELS
    source.media = WorkspaceMediaMetadata(name, width, height)
    yield f"{name}{' (HEIC)' * (name == 'HEIF')} image, {width} x {height} pixels, {mode}"
    if bomb:
        raise Unreadable("too_large", "Pictures are decoded up to 120 megapixels. Scale it down first.")
    frames, exif = getattr(picture, "n_frames", 1), {}
    with contextlib.suppress(Exception):
        tags = picture.getexif()
        exif = describe_exif({**tags, **tags.get_ifd(ExifTags.IFD.Exif)}, tags.get_ifd(ExifTags.IFD.GPSInfo))
    source.media = replace(source.media, frames=frames, exif=exif)
    if frames > 1:
        yield f"Frames: {frames}"
    yield from (f"{tag}: {value}" for tag, value in exif.items())
    yield from aae.beside(source)
    source.picture = for_model(picture)
    if _is_cut_off(source, name):
        source.warn("corrupt", "The file ends early, so a part of the picture may be missing.")
    yield from _text(source, picture, frames if name == "TIFF" else 1)


def _without_picture(source: ReadSource) -> Iterator[str]:
    """What the files beside a picture say, where the picture itself cannot be decoded."""
    source.media = WorkspaceMediaMetadata("HEIF")
    yield "HEIF (HEIC) image, not decoded" + (f", {source.size:,} bytes" if source.size else "")
    yield from aae.beside(source)
    if text := source.sidecar_text("ocr"):
        yield from ["## Text from the OCR sidecar", *text.splitlines()]


def _heic_plugin() -> Any:
    """pi-heif has no wheels for Python 3.15. Those of pillow-heif are GPL, so that is left for the user to choose."""
    if sys.version_info < (3, 15):
        return optional("pi_heif", "Reading HEIC pictures")
    try:
        return importlib.import_module("pillow_heif")
    except ImportError:
        raise Unreadable("missing_extra", "On this Python, HEIC pictures need: pip install pillow-heif") from None


def _is_cut_off(source: ReadSource, format: str) -> bool:
    """For the formats whose decoders do not mind."""
    size, at = source.size or 0, 0
    if ending := {"GIF": b"\0;", "PNG": b"IEND"}.get(format):
        data = source.head(-1)
        return ending not in (data[-64:] if format == "GIF" else data)
    while format in ("HEIF", "AVIF") and at + 8 <= size:
        source.file.seek(at)
        box = source.file.read(16)
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if length < 8 or not box[4:8].isalpha():
            break
        at += length
    return at > size


def _text(source: ReadSource, picture: Image.Image, pages: int) -> Iterator[str]:
    if text := source.sidecar_text("ocr"):
        yield "## Text from the OCR sidecar"
        yield from text.splitlines()
    elif source.request.recognized:
        source.step("ocr")
        yield "## Text from OCR"
        yield from "\n".join(source.request.recognized.values()).splitlines()
        if pages > len(source.request.recognized):
            source.warn("ocr_needed", f"Only the first {len(source.request.recognized)} pages were recognized.")
    else:
        source.warn("ocr_needed", f"Any text in the picture was not read. OCR text goes in {source.name}.ocr.txt.")
        for index in range(min(pages, 10) if source.request.ocr else 0):
            picture.seek(index)
            source.scans[str(index)] = for_ocr(ImageOps.exif_transpose(picture))


def describe_exif(tags: dict[int, Any], gps: dict[int, Any]) -> dict[str, str]:
    found = {name: tags[ExifTags.Base[name]] for name in EXIF.split() if ExifTags.Base[name] in tags}
    with contextlib.suppress(KeyError, TypeError, ZeroDivisionError):
        degrees = [sum(float(part) / 60**place for place, part in enumerate(gps[key])) for key in (2, 4)]
        found["GPS"] = f"{degrees[0]:.5f} {gps[1]}, {degrees[1]:.5f} {gps[3]}"
    texts = {name: v.decode(errors="replace") if isinstance(v, bytes) else str(v) for name, v in found.items()}
    return {name: text for name, raw in texts.items() if (text := " ".join(raw.replace("\0", " ").split())[:300])}


def for_model(picture: Image.Image) -> bytes:
    """Upright and small enough for every provider. Photos become JPEG; drawings stay sharp as PNG."""
    small = _plain(ImageOps.exif_transpose(picture))
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    small.info = {}
    if picture.format in ("PNG", "GIF", "BMP", "TIFF") and len(png := _saved(small, "PNG")) < 1_000_000:
        return png
    return _saved(small, "JPEG")


def for_ocr(picture: Image.Image) -> bytes:
    grey = _plain(picture).convert("L")
    grey.thumbnail((5000, 5000))
    return _saved(grey, "PNG")


def _plain(picture: Image.Image) -> Image.Image:
    """Eight bits a channel, on white where it was transparent."""
    if picture.mode.startswith(("I", "F")):
        deep: Any = picture.convert("F")
        scale = 255 / max(deep.getextrema()[1], 1e-9)
        picture = deep.point(lambda value: value * scale).convert("L")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _saved(picture: Image.Image, format: str) -> bytes:
    picture.save(data := io.BytesIO(), format, quality=85, compress_level=3)
    return data.getvalue()
