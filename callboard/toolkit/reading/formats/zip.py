"""ZIP archives, and the documents that are ZIP archives."""

import os
import re
import zipfile
from collections.abc import Iterator
from importlib import import_module

from callboard.toolkit.encoding import Encoding, encoding_of
from callboard.toolkit.reading.detect import kind_by_name
from callboard.toolkit.reading.formats import members
from callboard.toolkit.reading.formats.package import Package, is_bomb
from callboard.toolkit.reading.page import WorkspaceArchiveMetadata
from callboard.toolkit.reading.page import WorkspaceFileKind as Kind
from callboard.toolkit.reading.source import WHOLE_FILE_BYTES, Piece, ReadSource, Unreadable

CODE_PAGES = ("utf-8", "cp850", "cp852", "cp866", "cp932", "gb18030", "cp949", "big5hkscs")
OFFICE = {"word": Kind.DOCX, "ppt": Kind.PPTX, "xl": Kind.XLSX}
OPEN_DOCUMENT = {
    b"text": (Kind.DOCX, "odt", "opendocument"),
    b"presentation": (Kind.PPTX, "odp", "opendocument"),
    b"spreadsheet": (Kind.XLSX, "ods", "ods"),
}


def read(source: ReadSource) -> Iterator[Piece]:
    named = kind_by_name(source)
    if named and named in OFFICE.values():
        # If the directory is lost, the name is all there is to go by.
        source.kind, source.format = named, source.suffix[1:]
    package = Package(zipfile.ZipFile(source.file))
    if found := _document(package):
        source.kind, source.format, reader = found
        files = _embedded(package)
        if source.member and (source.kind is not Kind.XLSX or source.member in files):
            yield from _member(source, package.archive, files, source.member)
            return
        source.step(reader)
        if (source.size or 0) > WHOLE_FILE_BYTES and source.kind is Kind.XLSX:
            raise Unreadable("too_large", "Workbooks are read up to 512 MiB. Split the file.")
        yield from import_module(f"{__package__}.{reader}").read(source, package)
        return
    source.kind, source.format = Kind.ARCHIVE, "zip"
    entries = package.archive.infolist()
    total = sum(info.file_size for info in entries)
    source.archive = WorkspaceArchiveMetadata("zip", len(entries), total, source.member)
    names = _names(entries, None if source.member else source.request.encoding, source)
    if source.member:
        # `encoding` may be meant for the member's name or for its text.
        given = _names(entries, source.request.encoding, source) if source.request.encoding else names
        pairs = [*zip(given, entries, strict=True), *zip(names, entries, strict=True)]
        yield from _member(source, package.archive, {n: info for n, info in pairs if not info.is_dir()}, source.member)
        return
    if is_bomb(source.size or 0, total):
        source.warn("too_large", f"It unpacks to {total:,} bytes, like a bomb. Do not unpack it.")
    if any(info.flag_bits & 1 for info in entries):
        source.warn("encrypted", "Files in the archive need a password. Their names can be read.")
    yield f"ZIP archive: {len(entries):,} entries, {total:,} bytes unpacked. Read one with `member`."
    yield from (members.entry(name, info.file_size) for name, info in zip(names, entries, strict=True))


def _document(package: Package) -> tuple[Kind, str, str] | None:
    if any(info.flag_bits & 1 for info in package.parts.values()):
        return None
    if kind := OFFICE.get(package.main.partition("/")[0].lower()):
        format = "xlsb" if package.main.endswith(".bin") else kind.value
        return kind, format, format
    if {"mimetype", "content.xml"} <= package.parts.keys():
        with package.open("meta-inf/manifest.xml") as manifest:
            if b"encryption-data" in manifest.read(1 << 20):
                raise Unreadable("encrypted", "The document needs a password. Ask for a copy without one.")
        with package.open("mimetype") as part:
            return OPEN_DOCUMENT.get(part.read(100).rpartition(b".")[2])
    return None


def _embedded(package: Package) -> dict[str, zipfile.ZipInfo]:
    """The files that were put into a document. Its other parts are its own, and are not members."""
    pattern = re.compile(
        r"(?:\w+/embeddings|\w+/media|Pictures|media)/([^/]+)|(?:\w+/)?((?:Object |afchunk)[^/]*)", re.I
    )
    matches = ((pattern.fullmatch(info.filename), info) for info in package.parts.values())
    return {found[1] or found[2]: info for found, info in matches if found}


def _member(
    source: ReadSource, archive: zipfile.ZipFile, files: dict[str, zipfile.ZipInfo], wanted: str
) -> Iterator[Piece]:
    name, rest = members.find(wanted, files)
    info = files[name]
    if info.flag_bits & 1:
        raise Unreadable("encrypted", f"{wanted} needs a password. Ask for a copy without one.")
    try:
        stream = archive.open(info)
    except NotImplementedError:
        raise Unreadable("unsupported", f"{wanted} is packed by a rare method. Unpack it first.") from None
    swollen = is_bomb(info.compress_size, info.file_size)
    yield from members.read_inside(source, stream, name, info.file_size, rest, swollen)


def _names(entries: list[zipfile.ZipInfo], given: str | None, source: ReadSource) -> list[str]:
    """Names without the flag for UTF-8 are in UTF-8 all the same (macOS, Linux), or in the code page of a Windows."""
    unflagged = {
        info.filename: info.orig_filename.encode("cp437")
        for info in entries
        if not (info.flag_bits & 0x800 or info.filename.isascii())
        and info.filename == info.orig_filename.replace(os.sep, "/")
    }
    stems = b" ".join(part for name in unflagged.values() for part in re.split(rb"[/.]", name) if not part.isascii())
    found = encoding_of(stems, given, CODE_PAGES) or Encoding("cp437", guessed=True)
    if found.guessed and not source.member:
        source.warn(
            "encoding_guessed", f"The encoding of the names was guessed: {found.name}. If wrong, give `encoding`."
        )
    return [found.decode(unflagged[info.filename]) if info.filename in unflagged else info.filename for info in entries]
