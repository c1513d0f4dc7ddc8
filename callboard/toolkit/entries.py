"""Reading and replacing what is at a path as git sees it: a file, a program, a link or nothing."""

import contextlib
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from callboard.errors import Refusal, StalePreparation
from callboard.toolkit import system
from callboard.toolkit.changes import DRAFT, FILE_BYTES, LOCK_SECONDS

NOTHING, FILE, PROGRAM, LINK = "000000", "100644", "100755", "120000"


class Entry(NamedTuple):
    mode: str = NOTHING
    data: bytes | None = None
    """A file's bytes, or where a link leads."""


def read_entry(root: Path, name: str) -> Entry:
    """A folder counts as nothing, and so does whatever lies behind a link."""
    try:
        with system.open_folder(root, (root / name).parent) as folder:
            return _read(folder, Path(name).name)
    except (FileNotFoundError, NotADirectoryError):
        return Entry()


def replace_entry(root: Path, name: str, old: Entry, new: Entry) -> None:
    """Atomic, and under the same lock as an edit. Raises `StalePreparation` unless the path still holds `old`."""
    deadline = time.monotonic() + LOCK_SECONDS
    with system.open_folder(root, (root / name).parent, create=True) as folder:
        while time.monotonic() < deadline:
            with system.try_lock(folder) as is_ours:
                if is_ours:
                    return _replace(folder, Path(name).name, old, new)
            time.sleep(0.005)
    raise Refusal(f"Another process has kept the folder of '{name}' locked for a minute. Try again later.")


def remove_empty_folders(root: Path, name: str, most: int) -> None:
    """Up to `most` of those above a path, from the innermost."""
    with contextlib.suppress(OSError):
        for made in list(Path(name).parents)[:-1][:most]:
            with contextlib.suppress(FileNotFoundError), system.open_folder(root, (root / made).parent) as folder:
                os.rmdir(folder.name(made.name), dir_fd=folder.fd)


def _read(folder: system.Folder, name: str) -> Entry:
    try:
        status = os.stat(folder.name(name), dir_fd=folder.fd, follow_symlinks=False)
    except FileNotFoundError:
        return Entry()
    if stat.S_ISLNK(status.st_mode):
        return Entry(LINK, os.fsencode(os.readlink(folder.name(name), dir_fd=folder.fd)))
    if stat.S_ISDIR(status.st_mode):
        return Entry()
    if status.st_size > FILE_BYTES:
        raise Refusal(f"'{name}' is over 64 MiB, too large to change here.")
    with folder.open(name) as file:
        return Entry(PROGRAM if status.st_mode & stat.S_IXUSR else FILE, file.read())


def _replace(folder: system.Folder, name: str, old: Entry, new: Entry) -> None:
    target, draft = folder.name(name), folder.name(DRAFT)
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder.fd)
        if new.data is not None and new.mode == LINK:
            os.symlink(os.fsdecode(new.data), draft, dir_fd=folder.fd)
        elif new.data is not None:
            rights = 0o777 if new.mode == PROGRAM else 0o666
            with open(os.open(draft, system.CREATE, rights, dir_fd=folder.fd), "wb") as file:
                if old.mode == new.mode:
                    system.copy_rights(file.fileno(), os.stat(target, dir_fd=folder.fd, follow_symlinks=False))
                file.write(new.data)
                file.flush()
                os.fsync(file.fileno())
        if _read(folder, name) != old:
            raise StalePreparation(f"'{name}' was changed by another program meanwhile.")
        if new.data is None:
            os.unlink(target, dir_fd=folder.fd)
        else:
            with contextlib.suppress(OSError):
                os.rmdir(target, dir_fd=folder.fd)  # An empty folder may have taken the file's place.
            os.replace(draft, target, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
        system.sync_folder(folder)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=folder.fd)
