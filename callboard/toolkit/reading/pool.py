"""Parser processes, kept for the next file. One that stalls or dies costs only the file that it had."""

import atexit
import base64
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

import anyio
from pydantic import TypeAdapter

from callboard import threads
from callboard.errors import MissingExtra, Refusal
from callboard.toolkit import system
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.reading.source import Request, Unreadable

Process = subprocess.Popen[bytes]
# The package is found by its place alone: with the current folder on the path, a file that an agent
# wrote could pose as a parser.
START = (
    "import sys, importlib.machinery as m, importlib.util as u;"
    "s = m.PathFinder.find_spec('callboard', sys.argv[1:]); "
    "s.loader.exec_module(sys.modules.setdefault('callboard', u.module_from_spec(s)));"
    "from callboard.toolkit.reading.worker import main; main()"
)
_slots = threading.BoundedSemaphore(min(4, os.cpu_count() or 1))
_idle: list[tuple[int, Process]] = []


async def parse(request: Request, data: bytes | None, seconds: float) -> tuple[ReadPage, dict[str, bytes]]:
    """A page, and the scans in it that want OCR."""
    message = {
        "request": dataclasses.asdict(request),
        "data": None if data is None else base64.b64encode(data).decode(),
        "seconds": seconds,
        "paths": [os.path.abspath(path) for path in sys.path] if ":" in (request.reader or "") else [],
    }
    while not _slots.acquire(blocking=False):
        await anyio.sleep(0.005)
    line = b""
    try:
        process = _take()
        try:
            with anyio.move_on_after(seconds) as clock:
                line = await threads.call(_ask, process, json.dumps(message).encode())
        finally:
            if line.endswith(b"\n"):
                _idle.append((os.getpid(), process))
            else:
                _end(process)
    finally:
        _slots.release()
    if clock.cancelled_caught:
        raise Unreadable("too_large", f"Parsing took over {seconds:g} s. Read fewer pages, or split the file.")
    if not line.endswith(b"\n"):
        raise Unreadable("corrupt", "The parser crashed on this file or ran out of memory. Get another copy.")
    return _decode(json.loads(line))


@atexit.register
def close() -> None:
    """End the idle processes. The next read starts one again."""
    while _idle:
        owner, process = _idle.pop()
        if owner == os.getpid():
            _end(process)


def _take() -> Process:
    with contextlib.suppress(IndexError):
        while True:
            owner, process = _idle.pop()
            if owner == os.getpid() and process.poll() is None:
                return process
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(path)]
    return subprocess.Popen(
        [sys.executable, "-P", "-c", START, str(Path(__file__).parents[3])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=sys.prefix,
        env=system.plain_environment()
        | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"},
        start_new_session=True,
    )


def _ask(process: Process, message: bytes) -> bytes:
    assert process.stdin and process.stdout
    try:
        process.stdin.write(message + b"\n")
        process.stdin.flush()
        return process.stdout.readline()
    except (OSError, ValueError):
        return b""


def _end(process: Process) -> None:
    system.end_tree(process.pid, running=process.poll() is None)
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()


def _decode(answer: dict[str, Any]) -> tuple[ReadPage, dict[str, bytes]]:
    if "missing" in answer:
        raise MissingExtra(answer["missing"], "files")
    if "refusal" in answer:
        raise Refusal(answer["refusal"])
    page = answer["page"]
    page["picture"] = page["picture"] and base64.b64decode(page["picture"])
    scans = {key: base64.b64decode(scan) for key, scan in answer["scans"].items()}
    return _adapter().validate_python(page), scans


@cache
def _adapter() -> TypeAdapter[ReadPage]:
    return TypeAdapter(ReadPage)
