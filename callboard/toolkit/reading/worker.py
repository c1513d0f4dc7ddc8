"""The parser process: it takes one job at a time, and keeps unfinished reads open for their next page."""

import os
import pickle
import sys
import warnings
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter, with_config

from callboard.errors import CallboardError
from callboard.toolkit import system
from callboard.toolkit.anchors import printable
from callboard.toolkit.reading.detect import load, read_any
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.reading.paging import Pieces, numbered, paginate
from callboard.toolkit.reading.request import Request
from callboard.toolkit.reading.source import ReadSource, open_source

MEMORY_BYTES = 2 * 1024**3
OPEN_READS = 8


class Job(NamedTuple):
    request: Request
    data: bytes | None
    seconds: float
    import_paths: list[str]


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass
class Answer:
    """It travels as JSON, not as a pickle, since a hostile file may have taken over the process that sends it."""

    page: ReadPage | None = None
    scans: dict[str, bytes] = field(default_factory=dict)
    refusal: str = ""


@cache
def answer_format() -> TypeAdapter[Answer]:
    return TypeAdapter(Answer)


class OpenRead(NamedTuple):
    version: object
    position: int
    source: ReadSource
    pieces: Pieces


class Parser:
    def __init__(self) -> None:
        self._open: dict[object, OpenRead] = {}
        """By file and options, the least recently used first."""

    def answer(self, request: Request, data: bytes | None) -> Answer:
        key = request.path, request.name, request.member, request.encoding, request.reader, request.ocr
        source, pieces, version = self._resumed(key, open_source(request, data))
        # On Windows, a file that is held open cannot be replaced.
        source.stays_open = bool(version) and not request.recognized and not system.WINDOWS
        page, rest = paginate(source, pieces)
        if source.out_of_memory and self._open:
            self._open.clear()
            del source, pieces, rest
            return self.answer(request, data)
        if rest and source.stays_open and not source.scans:
            self._open[key] = OpenRead(version, int(str(page.next).partition("+")[0]), source, rest)
            if len(self._open) > OPEN_READS:
                del self._open[next(iter(self._open))]
        return Answer(page, source.scans)

    def _resumed(self, key: object, source: ReadSource) -> tuple[ReadSource, Pieces, object]:
        """The open read of this file if that is unchanged and the read has not passed the start, or a new one."""
        request, version, old = source.request, source.version(), self._open.pop(key, None)
        if old and old.version == version and old.position <= request.start:
            source.file.close()
            old.source.resume(request)
            return old.source, old.pieces, version
        return source, numbered(source, load(request.reader) if request.reader else read_any), version


def main() -> None:
    # A library that prints must not garble the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    parser = Parser()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job: Job = pickle.load(sys.stdin.buffer)
        system.limit_self(MEMORY_BYTES, job.seconds)
        sys.path += [path for path in job.import_paths if path not in sys.path]
        try:
            answer = parser.answer(job.request, job.data)
        except (CallboardError, OSError, ImportError, AttributeError) as error:
            answer = Answer(refusal=printable(str(error)))
        answers.write(answer_format().dump_json(answer) + b"\n")
        answers.flush()
