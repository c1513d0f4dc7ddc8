"""Cuts what a reader yields into pages."""

from collections.abc import Iterator

from callboard.errors import CallboardError, describe
from callboard.toolkit.anchors import clip, printable
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.reading.source import Read, ReadSource, Unreadable, past_the_end

TEXT_BYTES = 61 * 1024
"""A page's text with its anchors. The rest of 64 KiB is for warnings and guidance."""
Pieces = Iterator[tuple[int, str | None]]


def numbered(source: ReadSource, read: Read) -> Pieces:
    """A reader's pieces. Whatever a damaged file makes it raise becomes a warning."""
    try:
        for index, piece in enumerate(read(source)):
            yield (source.first + index, piece) if isinstance(piece, str) else piece
    except Unreadable as error:
        source.warn(error.code, str(error))
    except MemoryError:
        source.out_of_memory = True
        source.warn("too_large", "Reading it takes more memory than a parser may use. Split the file.")
    except (CallboardError, GeneratorExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in a Rust parser is no `Exception`.
        cause = describe(error)[:160]
        source.warn("corrupt", f"The {source.format} file is damaged or cut off ({cause}). Get another copy.")


class Rest(Pieces):
    """The piece that did not fit on a page, and those after it. Unlike chains, these do not nest page by page."""

    def __init__(self, first: tuple[int, str | None], pieces: Pieces) -> None:
        self._first = [first]
        self._others: Pieces = pieces._others if isinstance(pieces, Rest) else pieces

    def __next__(self) -> tuple[int, str | None]:
        return self._first.pop() if self._first else next(self._others)


def paginate(source: ReadSource, pieces: Pieces) -> tuple[ReadPage, Pieces | None]:
    """The page that the request asks for, and the pieces that are left if it is not the last."""
    request, room = source.request, TEXT_BYTES
    shown: list[str] = []
    number = 0
    for number, piece in pieces:
        if number < request.start:
            if source.out_of_time() and source.stays_open:
                source.warn("partial", f"So far this read has only got to {source.unit} {number:,}.", at=0)
                return source.page("", f"{request.start}+{request.offset}" if request.offset else request.start), pieces
            continue
        if piece is None:
            if shown and (len(shown) == request.count or source.out_of_time()):
                return source.page("\n".join(shown), number), Rest((number, None), pieces)
            continue
        offset = request.offset if number == request.start else 0
        text = printable(piece[offset : offset + TEXT_BYTES + 1])
        size = len(text.encode()) + 1
        if size > room or len(shown) == request.count:
            following: int | str = number
            if not shown or (size > TEXT_BYTES and len(shown) != request.count):
                shown.append(clip(text, room))
                following = f"{number}+{offset + len(shown[-1])}"
            return source.page("\n".join(shown), following), Rest((number, piece), pieces)
        shown.append(text)
        room -= size
    if not shown and request.start > 1 and number:
        raise past_the_end(source, number)
    return source.page("\n".join(shown), source.paused_at), None
