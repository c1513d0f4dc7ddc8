"""What a file is: by its content first and its name second."""

import importlib
import re
from collections.abc import Iterator

from callboard.errors import Refusal
from callboard.toolkit.encoding import encoding_of
from callboard.toolkit.reading.page import WorkspaceFileKind as Kind
from callboard.toolkit.reading.source import WHOLE_FILE_BYTES, Piece, Read, ReadSource, Unreadable

HEAD_BYTES = 8192
# The format, how it starts, its kind and its reader. A container's reader may find a more exact kind.
SIGNATURES: list[tuple[str, bytes, Kind, str]] = [
    ("pdf", rb"(\xef\xbb\xbf)?\s*%PDF-\d", Kind.PDF, "pdf"),
    ("zip", rb"PK(\x03\x04|\x05\x06|\x07\x08)", Kind.ARCHIVE, "zip"),
    ("ole", rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", Kind.LEGACY_OFFICE, "legacy_office"),
    ("sqlite", rb"SQLite format 3\0", Kind.SQLITE, "sqlite"),
    ("tar", rb".{257}ustar(\0|  \0)", Kind.ARCHIVE, "tar"),
    ("gzip", rb"\x1f\x8b\x08", Kind.ARCHIVE, "compressed"),
    ("bzip2", rb"BZh[1-9]1AY&SY", Kind.ARCHIVE, "compressed"),
    ("xz", rb"\xfd7zXZ\0", Kind.ARCHIVE, "compressed"),
    ("png", rb"\x89PNG\r\n", Kind.IMAGE, "image"),
    ("jpeg", rb"\xff\xd8\xff", Kind.IMAGE, "image"),
    ("gif", rb"GIF8[79]a.{0,7}[\0-\x08\x80-\xff]", Kind.IMAGE, "image"),
    ("webp", rb"RIFF....WEBP", Kind.IMAGE, "image"),
    ("bmp", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", Kind.IMAGE, "image"),
    ("psd", rb"8BPS\0\x01", Kind.IMAGE, "image"),
    ("jpeg2000", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", Kind.IMAGE, "image"),
    ("avif", rb"\0...ftyp(avi[fs]|(mif1|msf1)(....){1,5}avi[fs])", Kind.IMAGE, "image"),
    ("heic", rb"\0...ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", Kind.IMAGE, "image"),
    ("tiff", rb"II[*+]\0|MM\0[*+]", Kind.IMAGE, "raw"),
    ("raw", rb"IIR[OS]\x08\0|MMOR\0\0|IIU\0|FUJIFILMCCD-RAW|\0...ftypcrx ", Kind.RAW, "raw"),
    ("aae", rb"(\xef\xbb\xbf)?\s*(<\?xml|<plist|bplist00).*adjustment(Format|Data|Base)", Kind.AAE, "aae"),
]
# Text in which the content is encoded: its suffixes, and how it starts where it has no name, as in a download.
ENCODED: dict[Kind, tuple[str, bytes, str]] = {
    Kind.EMAIL: (
        ".eml .mbox .mht .mhtml",
        rb"(?=([!-9;-~]+:.*\n([ \t].*\n)*)*?From:)([!-9;-~]+:.*\n([ \t].*\n)*)*?MIME-Version:",
        "mail",
    ),
    Kind.NOTEBOOK: (".ipynb", rb'\{\s*"cells":\s*\[\s*\{[^{}]*(\{\})?[^{}]*"cell_type"', "notebook"),
}
RAW_SUFFIXES = ".dng .nef .nrw .cr2 .cr3 .arw .sr2 .srf .orf .rw2 .pef .srw .raf .3fr .erf .kdc .dcr .iiq .mef"
# For a name that promises a kind: the suffixes, and the reader to try when the content says nothing.
NAMES: dict[Kind, tuple[str, str]] = {
    Kind.PDF: (".pdf", "pdf"),
    Kind.IMAGE: (".png .jpg .jpeg .gif .webp .bmp .tif .tiff .heic .heif .avif .ico .tga .ppm .pgm", "image"),
    Kind.RAW: (RAW_SUFFIXES, "raw"),
    Kind.AAE: (".aae", "aae"),
    Kind.DOCX: (".docx .docm .dotx .odt", "zip"),
    Kind.PPTX: (".pptx .pptm .ppsx .potx .odp", "zip"),
    Kind.XLSX: (".xlsx .xlsm .xltx .xlsb .ods", "zip"),
    Kind.LEGACY_OFFICE: (".doc .xls .ppt .pps", "legacy_office"),
    Kind.ARCHIVE: (".zip .tar .tgz .gz", "zip"),
    Kind.SQLITE: (".sqlite .sqlite3", "sqlite"),
    Kind.TEXT: (".txt .csv .tsv .md .json .log", "binary"),
}
STREAMED = ("text", "binary", "tar", "compressed", "zip", "sqlite")


def kind_by_name(source: ReadSource) -> Kind | None:
    return next((kind for kind, (names, _) in NAMES.items() if source.suffix in names.split()), None)


def detect(source: ReadSource) -> str:
    """Note the kind and the format on `source`, and name the reader."""
    head, named = source.head(HEAD_BYTES), kind_by_name(source)
    source.by = "content"
    for name, signature, kind, reader in SIGNATURES:
        if re.match(signature, head, re.S):
            source.kind, source.format = kind, name
            return reader
    promised = named not in (None, Kind.TEXT)
    late_header = named is Kind.PDF and b"%PDF-" in head
    if encoding_of(head, None if promised else source.request.encoding) and (head or not promised) and not late_header:
        for kind, (suffixes, start, reader) in ENCODED.items():
            fits = source.suffix in suffixes.split() if source.suffix else re.match(start, head, re.I)
            # An encoding asks for the file as it is stored, which is what an edit needs.
            if fits and head and (source.member or not source.request.encoding):
                source.kind, source.format, source.by = kind, kind.value, "name" if source.suffix else "content"
                return reader
        source.kind, source.format = Kind.TEXT, "text"
        return "text"
    if named and promised:
        source.kind, source.format, source.by = named, source.suffix[1:], "name"
        return "tar" if source.suffix == ".tar" else NAMES[named][1]
    if named is Kind.TEXT and head.isascii():
        source.kind, source.format, source.by = Kind.TEXT, "text", "name"
        return "text"
    source.kind, source.format = Kind.BINARY, "unknown"
    return "binary"


def load(reader: str) -> Read:
    module, _, function = reader.partition(":")
    found = importlib.import_module(module if function else f"{__package__}.formats.{module}")
    read: Read = getattr(found, function or "read")
    return read


def read_any(source: ReadSource) -> Iterator[Piece]:
    """The pieces of whatever `source` holds. Containers call this again for what is inside them."""
    reader = detect(source)
    source.step("detect", f"{source.format}, by {source.by}")
    if reader not in STREAMED and (source.size or 0) > WHOLE_FILE_BYTES:
        raise Unreadable("too_large", f"{source.format} files are read up to 512 MiB. Split the file.")
    if source.member and reader not in ("zip", "tar", "compressed", "sqlite", "legacy_office", "pdf", "mail"):
        raise Refusal(f"'{source.name}' has no members, sheets or tables. Read it without `member`.")
    source.step(reader)
    for index, piece in enumerate(load(reader)(source)):
        if not index:
            check_name(source)
        yield piece


def check_name(source: ReadSource) -> None:
    named = kind_by_name(source)
    if named and named != source.kind and {named, source.kind} != {Kind.IMAGE, Kind.RAW}:
        source.warn("misnamed", f"The name ends in {source.suffix}, but the content is {source.kind}.")
