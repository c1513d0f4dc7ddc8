"""The parser process: one JSON request a line in, one JSON answer a line out."""

import base64
import dataclasses
import json
import os
import sys
import warnings
from typing import Any

from callboard.errors import CallboardError, MissingExtra
from callboard.toolkit import system
from callboard.toolkit.reading.detect import load, read_any
from callboard.toolkit.reading.source import Pieces, ReadSource, Request, numbered, open_source, paginate

MEMORY_BYTES = 2 * 1024**3


class Parser:
    """Keeps the last read open, so that paging through a long sheet does not parse it again for each page."""

    def __init__(self) -> None:
        self._paused: tuple[object, ReadSource, Pieces] | None = None

    def answer(self, request: Request, data: bytes | None) -> dict[str, Any]:
        source = open_source(request, data)
        pieces = numbered(source, load(request.reader) if request.reader else read_any)
        identity: tuple[object, ...] | None = None
        if data is None and not request.sidecars and not request.ocr and not system.WINDOWS:
            info = os.fstat(source.file.fileno())
            identity = (request.name, request.member, request.encoding, request.reader, info.st_dev)
            identity += (info.st_ino, info.st_size, info.st_ctime_ns)
        paused, self._paused = self._paused, None
        if paused and paused[0] == (identity, request.start):
            _, source, pieces = paused
            source.request = request
        page, rest = paginate(source, pieces)
        if identity and page.next is not None and source.unit == "line":
            self._paused = (identity, int(str(page.next).partition("+")[0])), source, rest
        return {"page": dataclasses.asdict(page), "scans": source.scans}


def main() -> None:
    # A library that prints must not garble the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    parser = Parser()
    for line in sys.stdin.buffer:
        message = json.loads(line)
        system.limit_self(MEMORY_BYTES, message["seconds"])
        sys.path += [path for path in message["paths"] if path not in sys.path]
        data = None if message["data"] is None else base64.b64decode(message["data"])
        try:
            answer = parser.answer(Request(**message["request"]), data)
        except MissingExtra as error:
            answer = {"missing": error.feature}
        except (CallboardError, OSError, ImportError, AttributeError) as error:
            answer = {"refusal": str(error)}
        answers.write(json.dumps(answer, default=lambda raw: base64.b64encode(raw).decode()).encode() + b"\n")
        answers.flush()
