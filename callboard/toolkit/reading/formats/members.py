"""What archives share: finding a member, and reading it in place."""

import io
from collections.abc import Iterable, Iterator
from typing import IO, BinaryIO, cast

from callboard.core.values import nearest
from callboard.errors import Refusal
from callboard.guards.secrets import HEAD_BYTES, secret_in
from callboard.toolkit.reading.detect import detect, read_any
from callboard.toolkit.reading.page import WorkspaceReaderStep
from callboard.toolkit.reading.source import MIB, Piece, ReadSource, Unreadable

MEMBER_BYTES = 256 * MIB
MOST_ENTRIES = 200_000
MOST_LAYERS = 4


def within(wanted: str, name: str) -> str | None:
    """If `wanted` is this member or lies in it (as `a.zip/b.txt`), the rest of the path."""
    wanted, name = (text.replace("\\", "/").removeprefix("./") for text in (wanted, name))
    return wanted[len(name) + 1 :] if f"{wanted}/".startswith(f"{name}/") else None


def missing(wanted: str, names: Iterable[str]) -> Refusal:
    some = [name for name, _ in zip(names, range(2000), strict=False)]
    return Refusal(f"The archive has no file '{wanted}'. The nearest: {nearest(wanted, some)}.")


def entry(name: str, size: int, note: str = "") -> str:
    name = name if name.isprintable() else repr(name)
    return name if name.endswith("/") else f"{name} ({note or f'{size:,} bytes'})"


def read_inside(source: ReadSource, stream: IO[bytes], name: str, size: int | None, rest: str) -> Iterator[Piece]:
    """Go on with what is in the container, in memory if its reader has to jump about."""
    if sum(step.reader == "member" for step in source.steps) >= MOST_LAYERS:
        raise Unreadable("too_large", f"Archives are opened {MOST_LAYERS} deep at most.")
    source.steps.append(WorkspaceReaderStep("member", name.encode(errors="replace").decode()))
    source.file, source.name, source.size, source.member = cast(BinaryIO, stream), name, size, rest or None
    source.request.sidecars, source.request.path = {}, ""
    reader = detect(source)
    # An archive in the archive is only listed. Each of its files comes through here when it is read.
    if reader not in ("zip", "tar") and (reason := secret_in(source.head(HEAD_BYTES))):
        raise Refusal(f"'{name}' {reason}, so no tool may read it. Go on without it.")
    if reader not in ("text", "binary", "tar"):
        data = stream.read(MEMBER_BYTES + 1) if (size or 0) <= MEMBER_BYTES else None
        if data is None or len(data) > MEMBER_BYTES:
            raise Unreadable("too_large", "A packed file that is not text is read up to 256 MiB. Unpack it first.")
        source.file, source.size = io.BytesIO(data), len(data)
    yield from read_any(source)
