"""Parser processes, kept for the next file. One that stalls or dies costs only the file that it had."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import NamedTuple

import anyio

from callboard import threads
from callboard.errors import Refusal
from callboard.toolkit import system
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.reading.request import Request
from callboard.toolkit.reading.source import Unreadable
from callboard.toolkit.reading.worker import OPEN_READS, Answer, Job, answer_format

Process = subprocess.Popen[bytes]
# The package is found by its place alone: with the current folder on the path, a file that an agent
# wrote could pose as a parser.
START = (
    "import sys, importlib.machinery as m, importlib.util as u;"
    "s = m.PathFinder.find_spec('callboard', sys.argv[1:]); "
    "s.loader.exec_module(sys.modules.setdefault('callboard', u.module_from_spec(s)));"
    "from callboard.toolkit.reading.worker import main; main()"
)


class Worker(NamedTuple):
    process: Process
    owner: int
    """The process that started it. A fork inherits the list of workers, but must not use them."""
    files: deque[str]
    """The files whose reads it may still have open."""


_slots = threading.BoundedSemaphore(min(4, os.cpu_count() or 1))
_idle: list[Worker] = []


async def parse(request: Request, data: bytes | None, seconds: float) -> tuple[ReadPage, dict[str, bytes]]:
    """A page, and the scans in it that want OCR."""
    paths = [os.path.abspath(path) for path in sys.path] if ":" in (request.reader or "") else []
    while not _slots.acquire(blocking=False):
        await anyio.sleep(0.005)
    answer: Answer | None = None
    try:
        worker = _take(request.path)
        try:
            with anyio.move_on_after(seconds) as clock:
                answer = await threads.call(_ask, worker.process, Job(request, data, seconds, paths))
        finally:
            if answer:
                worker.files.append(request.path)
                _idle.append(worker)
            else:
                _end(worker.process)
    finally:
        _slots.release()
    if clock.cancelled_caught:
        raise Unreadable("too_large", f"Parsing took over {seconds:g} s. Read fewer pages, or split the file.")
    if answer is None:
        raise Unreadable("corrupt", "The parser crashed on this file or ran out of memory. Get another copy.")
    if answer.page is None:
        raise Refusal(answer.refusal)
    return answer.page, answer.scans


@atexit.register
def close() -> None:
    """End the idle processes. The next read starts one again."""
    while _idle:
        if (worker := _idle.pop()).owner == os.getpid():
            _end(worker.process)


def _take(file: str) -> Worker:
    """An idle worker, best the one that read this file last, or else a new one."""
    for worker in sorted(_idle, key=lambda worker: file in worker.files)[::-1]:
        with contextlib.suppress(ValueError):  # Another thread has taken it.
            _idle.remove(worker)
            if worker.owner == os.getpid() and worker.process.poll() is None:
                return worker
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(path)]
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", START, str(Path(__file__).parents[3])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=sys.prefix,
        env=system.plain_environment()
        | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"},
        start_new_session=True,
    )
    return Worker(process, os.getpid(), deque(maxlen=OPEN_READS))


def _ask(process: Process, job: Job) -> Answer | None:
    assert process.stdin and process.stdout
    try:
        pickle.dump(job, process.stdin)
        process.stdin.flush()
        return answer_format().validate_json(process.stdout.readline())
    except (OSError, ValueError):
        return None


def _end(process: Process) -> None:
    system.end_tree(process.pid, running=process.poll() is None)
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
