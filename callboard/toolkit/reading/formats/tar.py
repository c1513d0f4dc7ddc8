"""TAR archives, read front to back."""

import tarfile
from collections.abc import Iterator

from callboard.toolkit.encoding import text_of
from callboard.toolkit.reading.formats import members
from callboard.toolkit.reading.formats.package import is_bomb
from callboard.toolkit.reading.page import WorkspaceArchiveMetadata
from callboard.toolkit.reading.source import MIB, Piece, ReadSource, Unreadable

SKIPPED_BYTES = 1024 * MIB
"""To get to the next entry, all of the last one has to be unpacked."""


def read(source: ReadSource, packed: int | None = None) -> Iterator[Piece]:
    """`packed` is the size of the compressed file that the archive is in."""
    archive = tarfile.TarFile(fileobj=source.file)
    source.archive = WorkspaceArchiveMetadata(source.format, member=source.member)
    lines: list[str] = []
    names: list[str] = []
    total = 0
    try:
        for info in archive:
            total += info.size
            note = f"link to {info.linkname!r}" if info.linkname else "" if info.isfile() else "special file"
            name = info.name if info.name.isprintable() else text_of(info.name.encode(errors="surrogateescape"))
            lines.append(members.entry(name + "/" * info.isdir(), info.size, note))
            swollen = packed is not None and is_bomb(packed, total)
            if source.member and info.isfile():
                names.append(name)
                rest = members.within(source.member, name)
                if rest is not None and (stream := archive.extractfile(info)):
                    lines.clear()
                    yield from members.read_inside(source, stream, name, info.size, rest, swollen)
                    return
            if swollen and not source.member:
                source.warn("too_large", f"It unpacks to {total:,} bytes or more, like a bomb. Do not unpack it.")
            if (swollen and total > SKIPPED_BYTES) or len(lines) > members.MOST_ENTRIES or source.out_of_time():
                raise Unreadable("too_large", f"The archive is too large to go past entry {len(lines):,}. Unpack it.")
        # `tarfile` takes a damaged or missing header for the end of the archive.
        source.file.seek(archive.offset)
        if source.file.read(512) != bytes(512):
            raise tarfile.ReadError("no end marker")
    except Exception:
        if lines and not source.member:
            source.warn("partial", "The listing is incomplete.")
            yield from ["TAR archive. Its first entries:", *lines]
        raise
    if source.member:
        raise members.missing(source.member, names)
    source.archive = WorkspaceArchiveMetadata(source.format, len(lines), total)
    yield f"TAR archive: {len(lines):,} entries, {total:,} bytes unpacked. Read one with `member`."
    yield from lines
