"""GZIP, BZIP2 and XZ: one packed stream, which is a TAR archive or a single file."""

import bz2
import gzip
import lzma
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from callboard.toolkit.reading.formats import members, tar
from callboard.toolkit.reading.page import WorkspaceArchiveMetadata, WorkspaceFileKind
from callboard.toolkit.reading.source import MIB, Piece, ReadSource

MODULES: dict[str, Any] = {"gzip": gzip, "bzip2": bz2, "xz": lzma}


def read(source: ReadSource) -> Iterator[Piece]:
    format, size, packed = source.format, source.size, source.file
    stream = MODULES[format].open(packed)
    outer, name = source.name, PurePath(source.name).stem
    if stream.read(512)[257:262] == b"ustar" or source.suffix == ".tgz" or name.lower().endswith(".tar"):
        stream.seek(0)
        source.file, source.format = stream, f"tar+{format}"
        yield from tar.read(source, size)
        return
    # The stream does not say how large it is, so the start is unpacked for as long as it looks like a bomb.
    swollen = False
    while not swollen and stream.read(MIB) and stream.tell() > 200 * (packed.tell() - 128 * 1024):
        swollen = stream.tell() > 64 * MIB
    stream.seek(0)
    source.archive = WorkspaceArchiveMetadata(format, 1, member=name)
    rest = members.within(source.member, name) if source.member else ""
    for piece in members.read_inside(
        source, stream, name, None, (source.member or "") if rest is None else rest, swollen
    ):
        source.kind, source.format, source.size = WorkspaceFileKind.ARCHIVE, format, size
        source.name = outer
        yield piece
