"""An OS lock that shows at once whether a process on this machine is still there.

It is a lock on an empty SQLite file, which works alike on every platform and between two holders in one
process.
"""

import sqlite3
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
