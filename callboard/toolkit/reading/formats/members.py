"""What archives share: finding a member, and reading it in place."""

import io
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import IO, BinaryIO, cast

from callboard.errors import Refusal
from callboard.guards.secrets import HEAD_BYTES, secret_in
from callboard.toolkit.lookalikes import folded, nearest_paths, spelt_out
from callboard.toolkit.reading.detect import detect, read_any
from callboard.toolkit.reading.page import WorkspaceReaderStep
from callboard.toolkit.reading.source import MIB, Piece, ReadSource, Unreadable

MEMBER_BYTES = 256 * MIB
MOST_ENTRIES = 200_000
MOST_LAYERS = 4


def within(wanted: str, name: str) -> str | None:
    """If `wanted` is this member or lies in it (as `a.zip/b.txt`), the rest of the path."""
    wanted, name = (folded(text).replace("\\", "/").removeprefix("./") for text in (wanted, name))
    return wanted[len(name) + 1 :] if f"{wanted}/".startswith(f"{name}/") else None


def find(wanted: str, names: Collection[str]) -> tuple[str, str]:
    """The member that `wanted` is or lies in, and the rest of the path."""
    found = {name: rest for name in names if (rest := within(wanted, name)) is not None}
    if not found:
        raise missing(wanted, names)
    exact = [name for name in found if f"{wanted}/".startswith(f"{name}/")]
    if not exact and len(found) > 1:
        raise Refusal(f"Several names look like '{wanted}': {spelt_out(', '.join(found))}. Give one of them exactly.")
    name = max(exact or found, key=len)
    return name, found[name]


def missing(wanted: str, names: Collection[str]) -> Refusal:
    if not names:
        return Refusal("It holds no other files. Read it without `member`.")
    return Refusal(f"It holds no file '{wanted}'. The nearest: {nearest_paths(wanted, names)}.")


def unused_name(name: str, taken: Collection[str]) -> str:
    """Attachments can share a name. A number goes before it, so that rules about its ending still apply."""
    name = " ".join(name.split())
    return f"{len(taken) + 1}/{name}" if name in taken else name


def entry(name: str, size: int, note: str = "") -> str:
    name = name if name.isprintable() else repr(name)
    return name if name.endswith("/") else f"{name} ({note or f'{size:,} bytes'})"


def read_inside(
    source: ReadSource, stream: IO[bytes], name: str, size: int | None, rest: str, swollen: bool = False
) -> Iterator[Piece]:
    """Go on with what is in the container, in memory if its reader has to jump about.

    A `swollen` member unpacks like a bomb. A log can do that too, and text is streamed, so text is still read.
    """
    if sum(step.reader == "member" for step in source.steps) >= MOST_LAYERS:
        raise Unreadable("too_large", f"Archives are opened {MOST_LAYERS} deep at most.")
    source.steps.append(WorkspaceReaderStep("member", name.encode(errors="replace").decode()))
    source.file, source.name, source.size, source.member = cast(BinaryIO, stream), name, size, rest or None
    source.request, source.packed = replace(source.request, path="", sidecars={}), True
    reader = detect(source)
    if swollen and reader != "text":
        raise Unreadable("too_large", f"{name} unpacks to hundreds of times its size, like a bomb.")
    # An archive in the archive is only listed. Each of its files comes through here when it is read.
    if reader not in ("zip", "tar") and (reason := secret_in(source.head(HEAD_BYTES), source.name)):
        raise Refusal(f"'{name}' {reason}, so no tool may read it. Go on without it.")
    if reader not in ("text", "binary", "tar"):
        data = stream.read(MEMBER_BYTES + 1) if (size or 0) <= MEMBER_BYTES else None
        if data is None or len(data) > MEMBER_BYTES:
            raise Unreadable("too_large", "A packed file that is not text is read up to 256 MiB. Unpack it first.")
        source.file, source.size = io.BytesIO(data), len(data)
    yield from read_any(source)
