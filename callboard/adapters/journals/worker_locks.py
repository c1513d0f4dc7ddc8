"""Locks that show at once whether a worker on this machine has stopped.

The operating system releases a process's locks when it dies. A worker holds one lock while it works and another
for as long as one of its calls may be running, which can be longer, since a thread cannot be killed.

Only the very file that a worker locked, found unlocked, proves anything. A file that is missing or was replaced
proves nothing: the worker may be on another machine, or someone may have cleared the folder.
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

State = Literal["working", "stopped", "dead", "unknown"]
NAMES = ("working", "alive")
_descriptors: set[int] = set()

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, shared: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, shared: bool) -> None:
        # Unlike a POSIX lock, this one stays when other code in the process opens and closes the file.
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def _close_all() -> None:
        for descriptor in list(_descriptors):
            _close(descriptor)

    # A forked child would otherwise keep the locks after its parent's death.
    os.register_at_fork(after_in_child=_close_all)


class WorkerLocks:
    """The locks in one folder, and those of them that one connection holds."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._held: dict[str, list[int]] = {}

    def hold(self, worker: str) -> str:
        """Take the worker's locks, or take them anew if their files are gone. Returns what identifies the files."""
        old = self._held.get(worker, [])
        if self._folder and not (old and self._on_disk(worker) == _identity(old)):
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, exist_ok=True)
                self._held[worker] = [self._take(worker, name) for name in NAMES]
                for descriptor in old:
                    _close(descriptor)
        return _identity(self._held.get(worker, []))

    def release(self, linger: bool) -> None:
        """With `linger`, the second lock stays until the process ends."""
        while self._held:
            working, alive = self._held.popitem()[1]
            _close(working)
            if not linger:
                _close(alive)

    def state(self, worker: str, identity: str) -> State:
        if not identity or self._on_disk(worker) != identity:
            return "unknown"
        working, alive = (self._is_held(worker, *each) for each in zip(NAMES, identity.split(), strict=True))
        return "working" if working else "stopped" if alive else "dead"

    def discard(self, worker: str) -> None:
        for name in NAMES:
            with suppress(OSError):
                self._path(worker, name).unlink()

    def _take(self, worker: str, name: str) -> int:
        self._path(worker, name).unlink(missing_ok=True)
        _descriptors.add(descriptor := os.open(self._path(worker, name), os.O_CREAT | os.O_RDWR, 0o600))
        _lock(descriptor, shared=False)
        return descriptor

    def _is_held(self, worker: str, name: str, inode: str) -> bool:
        try:
            with self._path(worker, name).open("rb") as file:
                _lock(file.fileno(), shared=True)
                return _identity([file.fileno()]) != inode
        except OSError:
            return True  # Whatever keeps us from looking must not pass for a death.

    def _on_disk(self, worker: str) -> str:
        with suppress(OSError):
            return " ".join(str(self._path(worker, name).stat().st_ino) for name in NAMES)
        return ""

    def _path(self, worker: str, name: str) -> Path:
        if self._folder is None:
            raise FileNotFoundError("There is no folder for locks.")
        return self._folder / f"{worker.encode().hex()}.{name}"


def machine_folder() -> Path | None:
    """This user's folder for the locks of journals that have no folder of their own."""
    if sys.platform == "win32":
        user = 0  # Each user has a temporary folder, and `st_uid` is always 0.
    else:
        user = os.getuid()
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"callboard-workers-{user}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid == user:
            return folder
    return None


def _identity(descriptors: list[int]) -> str:
    return " ".join(str(os.fstat(descriptor).st_ino) for descriptor in descriptors)


def _close(descriptor: int) -> None:
    if descriptor in _descriptors:
        _descriptors.remove(descriptor)
        os.close(descriptor)
