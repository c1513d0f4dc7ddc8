"""ZIP archives, and the documents that are ZIP archives."""

import zipfile
from collections.abc import Iterator
from importlib import import_module

from callboard.errors import Refusal
from callboard.toolkit.reading.detect import kind_by_name
from callboard.toolkit.reading.formats import members
from callboard.toolkit.reading.formats.package import Package, is_bomb
from callboard.toolkit.reading.page import WorkspaceArchiveMetadata
from callboard.toolkit.reading.page import WorkspaceFileKind as Kind
from callboard.toolkit.reading.source import WHOLE_FILE_BYTES, Piece, ReadSource, Unreadable

OFFICE = {"word": Kind.DOCX, "ppt": Kind.PPTX, "xl": Kind.XLSX}
OPEN_DOCUMENT = {
    b"text": (Kind.DOCX, "odt", "opendocument"),
    b"presentation": (Kind.PPTX, "odp", "opendocument"),
    b"spreadsheet": (Kind.XLSX, "ods", "sheets"),
}


def read(source: ReadSource) -> Iterator[Piece]:
    named = kind_by_name(source)
    if named and named in OFFICE.values():
        # If the directory is lost, the name is all there is to go by.
        source.kind, source.format = named, source.suffix[1:]
    package = Package(zipfile.ZipFile(source.file))
    if found := _document(package):
        source.kind, source.format, reader = found
        source.step(reader)
        if source.member and source.kind is not Kind.XLSX:
            raise Refusal(f"'{source.name}' has no members or sheets. Read it without `member`.")
        if (source.size or 0) > WHOLE_FILE_BYTES and source.kind is Kind.XLSX:
            raise Unreadable("too_large", "Workbooks are read up to 512 MiB. Split the file.")
        yield from import_module(f"{__package__}.{reader}").read(source, package)
        return
    source.kind, source.format = Kind.ARCHIVE, "zip"
    entries = package.archive.infolist()
    total = sum(info.file_size for info in entries)
    source.archive = WorkspaceArchiveMetadata("zip", len(entries), total, source.member)
    if source.member:
        yield from _member(source, package.archive, source.member)
        return
    if is_bomb(source.size or 0, total):
        source.warn("too_large", f"It unpacks to {total:,} bytes, like a bomb. Do not unpack it.")
    if any(info.flag_bits & 1 for info in entries):
        source.warn("encrypted", "Files in the archive need a password. Their names can be read.")
    yield f"ZIP archive: {len(entries):,} entries, {total:,} bytes unpacked. Read one with `member`."
    yield from (members.entry(_name(info), info.file_size) for info in entries)


def _document(package: Package) -> tuple[Kind, str, str] | None:
    if any(info.flag_bits & 1 for info in package.parts.values()):
        return None
    if kind := OFFICE.get(package.main.partition("/")[0].lower()):
        return kind, kind.value, kind.value
    if {"mimetype", "content.xml"} <= package.parts.keys():
        with package.open("meta-inf/manifest.xml") as manifest:
            if b"encryption-data" in manifest.read(1 << 20):
                raise Unreadable("encrypted", "The document needs a password. Ask for a copy without one.")
        with package.open("mimetype") as part:
            return OPEN_DOCUMENT.get(part.read(100).rpartition(b".")[2])
    return None


def _member(source: ReadSource, archive: zipfile.ZipFile, wanted: str) -> Iterator[Piece]:
    files = [info for info in archive.infolist() if not info.is_dir()]
    for info in files:
        if (rest := members.within(wanted, _name(info))) is None:
            continue
        if info.flag_bits & 1:
            raise Unreadable("encrypted", f"{wanted} needs a password. Ask for a copy without one.")
        if is_bomb(info.compress_size, info.file_size):
            raise Unreadable("too_large", f"{wanted} unpacks to {info.file_size:,} bytes, like a bomb.")
        try:
            stream = archive.open(info)
        except NotImplementedError:
            raise Unreadable("unsupported", f"{wanted} is packed by a rare method. Unpack it first.") from None
        yield from members.read_inside(source, stream, _name(info), info.file_size, rest)
        return
    raise members.missing(wanted, map(_name, files))


def _name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux programs write UTF-8 names without the flag that says so."""
    try:
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename
