"""Commands that go on beside their task. Each has a thread, so none depends on an event loop."""

import atexit
import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from callboard.errors import Refusal
from callboard.toolkit import system

MOST_JOBS = 16
UNREAD_BYTES = 1024 * 1024
NOTE = "callboard.job:"
"""With a job's number, the note that holds its command for as long as the model takes it to be running."""
LOST = "Background job {number} ({command}) no longer runs: it was ended by a restart, or with your last answer."


class Launch(NamedTuple):
    """A sandbox that is ready to start."""

    argv: list[str]
    env: dict[str, str]
    fds: list[int]
    notices: list[str]
    """What the model must be told. More may be added when the command has ended."""
    clean: Callable[[str], str]
    """Takes the secrets out of its output."""


class Job:
    def __init__(self, prepare: Callable[[], AbstractContextManager[Launch]]) -> None:
        """Blocks until it has started."""
        self.has_ended = threading.Event()
        self.was_stopped = False
        self._unread, self._dropped, self._lock = bytearray(), 0, threading.Lock()
        started: Future[tuple[Launch, subprocess.Popen[bytes]]] = Future()
        # The sandbox dies with the thread that started it, and so with this process.
        threading.Thread(target=self._run, args=(prepare, started), daemon=True).start()
        self._launch, self._process = started.result()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def read(self) -> str:
        """What it has written since the last read."""
        with self._lock:
            data, dropped, self._unread, self._dropped = bytes(self._unread), self._dropped, bytearray(), 0
        notices, self._launch.notices[:] = list(self._launch.notices), []
        text = self._launch.clean(data.decode(errors="replace")).rstrip("\n")
        return "\n".join(filter(None, [f"[{dropped:,} earlier bytes are left out]" * bool(dropped), text, *notices]))

    def stop(self) -> None:
        self.was_stopped |= self._process.poll() is None
        self._process.kill()
        self.has_ended.wait(30)

    def _run(self, prepare: Callable[[], AbstractContextManager[Launch]], started: Future[Any]) -> None:
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            with prepare() as launch:
                options = {"env": launch.env, "cwd": "/", "pass_fds": launch.fds, "start_new_session": True}
                with subprocess.Popen(launch.argv, **options, **pipes) as process:  # type: ignore[call-overload]
                    started.set_result((launch, process))
                    while data := os.read(process.stdout.fileno(), 65536):
                        with self._lock:
                            self._unread += data
                            self._dropped += (over := max(0, len(self._unread) - UNREAD_BYTES))
                            del self._unread[:over]
        except Exception as error:
            if not started.done():
                started.set_exception(error)
        finally:
            self.has_ended.set()


class Jobs:
    """The background commands of one task, and the loopback that all its commands share once it has any."""

    def __init__(self) -> None:
        self.by_number: dict[int, Job] = {}
        self._loopback: subprocess.Popen[bytes] | None = None
        self._entry: list[str] = []
        self._is_closed = False

    def start(self, number: int, prepare: Callable[[], AbstractContextManager[Launch]]) -> Job:
        if sum(not job.has_ended.is_set() for job in self.by_number.values()) >= MOST_JOBS:
            raise Refusal(f"A task can have {MOST_JOBS} background commands at once. Stop one first.")
        job = self.by_number[number] = Job(prepare)
        atexit.unregister(self.close)
        atexit.register(self.close)
        if self._is_closed:  # Its task ended while it was starting.
            self.close()
        return job

    def way_in(self, bwrap: str, root: Path, create: bool) -> list[str]:
        """The words that put a sandbox on the task's loopback, or none if the task has none."""
        if self._loopback is None and create:
            if (nsenter := system.find_program("nsenter", root)) is None:
                raise Refusal("Background commands need nsenter. Install it with: apt-get install util-linux")
            # It only holds the network, and it ends when its input does.
            argv = [bwrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "/bin/sh", "-c", "echo $$; read _"]
            pipe = subprocess.PIPE
            holder = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env={}, start_new_session=True)
            assert holder.stdout is not None
            if not (pid := holder.stdout.readline().strip()).isdigit():
                raise Refusal(f"The sandbox could not start: {holder.communicate()[1].decode(errors='replace')[:400]}")
            self._loopback = holder
            self._entry = [nsenter, "--preserve-credentials", "--user", "--net", "--target", pid.decode(), "--"]
        # The number of a process that has died may be another's by now.
        return self._entry if self._loopback and self._loopback.poll() is None else []

    def close(self) -> None:
        self._is_closed = True
        atexit.unregister(self.close)
        for job in list(self.by_number.values()):
            job.stop()
        holder, self._loopback = self._loopback, None
        if holder:
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                holder.communicate(timeout=10)


def lost_jobs(notes: Mapping[str, Any], jobs: Callable[[], Jobs]) -> dict[int, str]:
    """The commands that the model takes to be running, and of which this process knows nothing."""
    noted = {int(key.removeprefix(NOTE)): value for key, value in notes.items() if is_job_note(key) and value}
    return {number: command for number, command in noted.items() if number not in jobs().by_number}


def is_job_note(key: str) -> bool:
    return key.startswith(NOTE) and key.removeprefix(NOTE).isdigit()
