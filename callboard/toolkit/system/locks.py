"""A lock on a folder that holds across processes."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from callboard.toolkit.system.files import Folder

if sys.platform == "win32":
    import msvcrt

    @contextlib.contextmanager
    def try_lock(folder: Folder) -> Iterator[bool]:
        key = hashlib.sha256(os.fsencode(str(folder.path).lower())).hexdigest()[:32]
        with open(Path(tempfile.gettempdir(), f"callboard-{key}.lock"), "wb") as file:
            try:
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            except OSError:
                yield False
                return
            try:
                yield True
            finally:
                msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    @contextlib.contextmanager
    def try_lock(folder: Folder) -> Iterator[bool]:
        """Lock the folder itself: a file's lock would not survive the rename, and this leaves no litter."""
        assert folder.fd is not None
        try:
            fcntl.flock(folder.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
            return
        try:
            yield True
        finally:
            fcntl.flock(folder.fd, fcntl.LOCK_UN)
