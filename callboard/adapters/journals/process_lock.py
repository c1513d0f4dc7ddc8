"""An OS lock that shows at once whether a process on this machine is still there.

It is a lock on an empty SQLite file, which works alike on every platform and between two holders in one
process.
"""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path


class ProcessLock:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = path
        self._holder = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._holder.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")

    def release(self) -> None:
        self._holder.close()
        discard(self._path)


class Neighbours:
    """The locks of this user's workers on this machine, for a journal that has no folder to keep them in.

    Only a lock file that is there and not held proves a death. A worker without one may be on another machine.
    """

    def __init__(self) -> None:
        self._held: dict[str, ProcessLock | None] = {}
        self._folder: Path | None = None
        with suppress(OSError):
            if sys.platform == "win32":
                user = 0  # Each user has a temporary folder, and `st_uid` is always 0.
            else:
                user = os.getuid()
            folder = Path(tempfile.gettempdir(), f"callboard-workers-{user}")
            folder.mkdir(mode=0o700, exist_ok=True)
            if folder.lstat().st_uid == user:
                self._folder = folder

    def join(self, worker: str) -> None:
        if worker not in self._held:
            self._held[worker] = None
            if path := self._path(worker):
                try:
                    self._held[worker] = ProcessLock(path)
                except (OSError, sqlite3.Error):
                    discard(path)

    def leave(self) -> list[str]:
        for lock in filter(None, self._held.values()):
            lock.release()
        return list(self._held)

    def has_died(self, worker: str) -> bool:
        path = self._path(worker)
        return worker not in self._held and path is not None and path.exists() and not is_held(path)

    def bury(self, worker: str) -> None:
        if path := self._path(worker):
            discard(path)

    def _path(self, worker: str) -> Path | None:
        return self._folder and self._folder / worker.encode().hex()


def is_held(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error:
        # Short of a missing file, whatever keeps us from looking must not pass for a death.
        return path.exists()
    return False


def discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
