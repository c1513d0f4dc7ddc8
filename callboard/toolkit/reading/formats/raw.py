"""DNG and other TIFF-based RAW photos. Their first directory is a thumbnail; the sensor has its own."""

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from callboard.toolkit.reading.detect import RAW_SUFFIXES
from callboard.toolkit.reading.formats import aae, image
from callboard.toolkit.reading.page import WorkspaceFileKind, WorkspaceMediaMetadata
from callboard.toolkit.reading.source import MIB, ReadSource, Unreadable

Tags = dict[int, Any]
SENSOR_DATA = (32803, 34892)  # The photometric interpretations "colour filter array" and "linear raw".
PANASONIC_SIZE, PANASONIC_PREVIEW = (2, 3), 46


def read(source: ReadSource) -> Iterator[str]:
    head = source.head(16)
    is_tiff = head[:2] in (b"II", b"MM")
    folders = _directories(source, head) if is_tiff and b"+" not in head[2:4] else []
    sensors = [tags for tags in folders if tags.get(Base.PhotometricInterpretation) in SENSOR_DATA]
    main = folders[0] if folders else {}
    named = source.suffix in RAW_SUFFIXES.split()
    marked = sensors or Base.DNGVersion in main or head[8:10] == b"CR"
    if source.format == "tiff" and not (marked or (named and (Base.Make in main or not main))):
        source.file.seek(0)
        yield from image.read(source)
        return
    source.kind = WorkspaceFileKind.RAW
    source.format = "dng" if Base.DNGVersion in main else source.suffix[1:] if named else "raw"
    source.warn("raw_not_demosaiced", "The sensor data was not developed. Any picture is the camera's preview.")
    if not folders and (is_tiff or source.by == "name"):
        raise Unreadable("corrupt", "The RAW file has no readable directory. Get another copy.")

    details = _directory(source, head, main.get(IFD.Exif))[0]
    exif = image.describe_exif(main | details, _directory(source, head, main.get(IFD.GPSInfo))[0])
    candidates = sensors or (folders[3:4] if head[8:10] == b"CR" else []) or folders
    sensor = max(candidates, key=lambda tags: _size(source, tags), default={})
    width, height = _size(source, sensor)
    strips = _many(sensor.get(Base.StripOffsets) or sensor.get(Base.TileOffsets))
    lengths = _many(sensor.get(Base.StripByteCounts) or sensor.get(Base.TileByteCounts))
    previews = [found for tags in folders if tags is not sensor or not sensors for found in _previews(source, tags)]
    sizes = tuple(f"{size[0]} x {size[1]}" for size, _ in previews)
    name = source.format.upper()
    source.media = WorkspaceMediaMetadata(name, width or None, height or None, 1, exif, len(strips), sizes)

    yield f"{name} raw photo, " + (f"sensor {width} x {height} pixels" if width else "of a layout that is not read")
    pieces = "tiles" if Base.TileOffsets in sensor else "strips"
    yield f"Sensor data: {len(strips)} {pieces}, {sum(lengths):,} bytes"
    yield f"Embedded previews: {', '.join(sizes) or 'none'}"
    yield from (f"{tag}: {value}" for tag, value in exif.items())
    yield from aae.beside(source)
    if any(start + length > (source.size or 0) for start, length in zip(strips, lengths, strict=False)):
        source.warn("corrupt", "The sensor data ends past the end of the file: it is cut off.")
    for size, preview in sorted(previews, key=lambda found: found[0], reverse=True):
        with contextlib.suppress(Exception):
            if preview and size[0] * size[1] <= image.MOST_PIXELS:
                preview.draft(None, (image.LONGEST_SIDE, image.LONGEST_SIDE))
                preview.getexif().setdefault(Base.Orientation, main.get(Base.Orientation, 1))
                source.picture = image.for_model(preview)
                break


def _directories(source: ReadSource, head: bytes) -> list[Tags]:
    found: dict[int, Tags] = {}
    waiting = [int.from_bytes(head[4:8], "little" if head[:2] == b"II" else "big")]
    while waiting and len(found) < 32:
        if (offset := waiting.pop(0)) and offset not in found:
            found[offset], following = _directory(source, head, offset)
            waiting += [following, *_many(found[offset].get(Base.SubIFDs))]
    return [tags for tags in found.values() if tags]


def _directory(source: ReadSource, head: bytes, offset: object) -> tuple[Tags, int]:
    """A directory's tags, and the offset of the next one."""
    tags: Tags = {}
    if not isinstance(offset, int) or not 0 < offset < (source.size or 0):
        return tags, 0
    # Makers change the magic number, which is all that keeps Pillow from reading their directories.
    directory = ImageFileDirectory_v2((b"II*\0" if head[:2] == b"II" else b"MM\0*") + head[4:8])
    source.file.seek(offset)
    directory.load(source.file)
    for tag in directory:
        with contextlib.suppress(Exception):
            tags[tag] = directory[tag]
    return tags, directory.next or 0


def _size(source: ReadSource, tags: Tags) -> tuple[int, int]:
    for keys in ((Base.ImageWidth, Base.ImageLength), PANASONIC_SIZE):
        if all(_many(tags.get(key)) for key in keys):
            return _many(tags[keys[0]])[0], _many(tags[keys[1]])[0]
    # Canon gives the sensor's size only in the frame header of its lossless JPEG.
    for offset in _many(tags.get(Base.StripOffsets))[:1]:
        source.file.seek(offset)
        if len(frame := source.file.read(1024).partition(b"\xff\xc3")[2]) >= 8:
            height, width, components = struct.unpack(">HHB", frame[3:8])
            return width * components, height
    return 0, 0


def _previews(source: ReadSource, tags: Tags) -> Iterator[tuple[tuple[int, int], Image.Image | None]]:
    data = tags.get(PANASONIC_PREVIEW)
    offsets = _many(tags.get(Base.JpegIFOffset) or tags.get(Base.StripOffsets))
    lengths = _many(tags.get(Base.JpegIFByteCount) or tags.get(Base.StripByteCounts))
    if not isinstance(data, bytes):
        source.file.seek(offsets[0] if offsets else 0)
        data = source.file.read(min(sum(lengths), 32 * MIB))
    preview: Image.Image | None = None
    with contextlib.suppress(Exception):
        if data.startswith(b"\xff\xd8"):
            preview = Image.open(io.BytesIO(data), formats=["JPEG"])
        elif tags.get(Base.Compression, 1) == 1 and tags.get(Base.BitsPerSample) == (8, 8, 8):
            preview = Image.frombuffer("RGB", _size(source, tags), data[: 3 * 4096 * 4096], "raw", "RGB", 0, 1)
    if preview or (tags.get(Base.NewSubfileType) == 1 and all(_size(source, tags))):
        yield (preview.size if preview else _size(source, tags)), preview


def _many(value: object) -> list[int]:
    return [item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, int)]
