"""From a path or a `data:` URL to a page: the bounds, the sidecars, the choice of reader, and OCR."""

import contextlib
import io
import mimetypes
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from callboard import threads
from callboard.errors import Refusal
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.lookalikes import folded
from callboard.toolkit.reading import pool
from callboard.toolkit.reading.detect import HEAD_BYTES, check_name, detect, kind_by_name
from callboard.toolkit.reading.formats import text
from callboard.toolkit.reading.ocr import OcrEngine
from callboard.toolkit.reading.page import ReadPage, WorkspaceFileKind
from callboard.toolkit.reading.paging import numbered, paginate
from callboard.toolkit.reading.request import Request
from callboard.toolkit.reading.request import request_for as request_for
from callboard.toolkit.reading.source import MIB, Read, ReadSource, Unreadable, is_in_use, open_source

DATA_URL_CHARS = 32 * MIB


@dataclass(frozen=True)
class Reader:
    """A file format. `matches(head, name)` gets the first 8 KiB, and `read(source)` yields lines.

    Given as "module:function", `read` runs in the parser process, under its limits; given as a function,
    it runs on a thread of this one.
    """

    name: str
    matches: Callable[[bytes, str], bool]
    read: Read | str
    kind: WorkspaceFileKind = WorkspaceFileKind.TEXT


def locate(bounds: Bounds, path: str, request: Request) -> tuple[Request, bytes | None]:
    """The request with its file filled in, or with the bytes of a `data:` URL."""
    if path[:5].lower() == "data:":
        return _data_url(path, request)
    place = bounds.resolve(path)
    if len(request.member or "") > 4096:
        raise Refusal("`member` is too long to be the name of anything in a file.")
    if request.member and (
        reason := bounds.hides_member(place, request.member) or bounds.hides_member(place, folded(request.member))
    ):
        raise Refusal(f"'{request.member}' {reason}, so no tool may read it. Go on without it.")
    name = bounds.relative(place)
    stem = name.removesuffix(place.suffix)
    spellings = {
        "ocr": [f"{name}.ocr.txt", f"{name}.OCR.TXT"],
        "text": [f"{name}.txt", f"{name}.TXT"],
        "aae": [f"{base}.{end}" for base in (name, stem, stem.upper(), stem.lower()) for end in ("AAE", "aae")],
    }
    sidecars: dict[str, str] = {}
    for role, names in spellings.items():
        for other in names:
            with contextlib.suppress(Refusal, OSError):
                if (bounds.root / other).is_file():
                    sidecars.setdefault(role, str(bounds.resolve(other)))
    # A database's log holds a secret only if the database does, and that has been checked.
    if os.path.isfile(log := f"{place}-wal") and not os.path.islink(log) and bounds.shows(f"{name}-wal"):
        sidecars["wal"] = log
    return replace(request, name=name, root=str(bounds.root), path=str(place), sidecars=sidecars), None


async def read(
    request: Request,
    data: bytes | None,
    readers: Sequence[Reader] = (),
    ocr: OcrEngine | None = None,
    seconds: float = 60,
) -> ReadPage:
    here: tuple[ReadSource, ReadPage | None] = await threads.call(_read_here, request, data, readers)
    source, page = here
    if page:
        return page
    request = replace(source.request, ocr=ocr is not None)
    try:
        found, scans = await pool.parse(request, data, seconds)
        if ocr and scans:
            recognized = {key: await ocr.recognize(scan) for key, scan in scans.items()}
            found, _ = await pool.parse(replace(request, recognized=recognized), data, seconds)
    except Unreadable as error:
        if source.format in ("zip", "ole", "tiff"):
            source.kind = kind_by_name(source) or source.kind
        source.warn(error.code, str(error))
        return source.page("", None)
    return found


def _read_here(request: Request, data: bytes | None, readers: Sequence[Reader]) -> tuple[ReadSource, ReadPage | None]:
    """Plain text needs no parser, so it does not pay for a process."""
    if data is None and not readers and is_in_use(request.path):
        return ReadSource(io.BytesIO(), request, request.name, None, WorkspaceFileKind.SQLITE, "sqlite"), None
    source = open_source(request, data)
    with source.file:
        head = source.head(HEAD_BYTES)
        for reader in readers:
            if reader.matches(head, PurePath(request.name).name):
                source.kind, source.format = reader.kind, reader.name
                source.step(reader.name)
                if isinstance(reader.read, str):
                    source.request = replace(request, reader=reader.read, kind=reader.kind)
                    return source, None
                return source, paginate(source, numbered(source, reader.read))[0]
        found = detect(source)
        if request.reader or request.member or not (found == "text" or (found == "binary" and request.encoding)):
            return source, None
        source.kind, source.format = WorkspaceFileKind.TEXT, "text"
        source.step("detect", "text, by content")
        check_name(source)
        return source, text.page(source)


def _data_url(url: str, request: Request) -> tuple[Request, bytes]:
    from urllib.request import DataHandler
    from urllib.request import Request as UrlRequest

    if len(url) > DATA_URL_CHARS:
        raise Refusal("A data: URL may have 32 MiB. Save the content as a file and read that.")
    header, comma, body = url[5:].partition(",")
    is_base64 = header.lower().endswith(";base64")
    try:
        if is_base64 and re.search(r"[^\w+/=%\s]|_", body, re.A):
            raise ValueError("it is not base64")  # urllib would skip such characters, and give other bytes.
        # Base64 may lack its padding, and a # is no fragment here.
        answer = DataHandler().data_open(
            UrlRequest(f"data:{header.lower()}{comma}{body.replace('#', '%23')}{'==' * is_base64}")
        )
    except ValueError as error:
        raise Refusal(f"The data: URL is malformed ({error}). Write data:TYPE;base64,DATA.") from None
    data, media_type = answer.read(), answer.headers.get_content_type()
    charset = answer.headers.get_content_charset() if "charset=" in header.lower() else None
    encoding = request.encoding or request_for(1, None, None, charset).encoding
    name = Path("data").with_suffix(mimetypes.guess_extension(media_type) or "").name
    return replace(request, name=name, encoding=encoding), data
