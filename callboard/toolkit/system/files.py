"""Opening files under a folder without following a link out of it."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from callboard.errors import Refusal
from callboard.toolkit.system.programs import WINDOWS


class Folder(NamedTuple):
    """An open folder. On Linux its names resolve from a descriptor, so a swapped parent changes nothing."""

    path: Path
    fd: int | None

    def name(self, name: str) -> str:
        """The spelling of an entry for a call that is given `dir_fd=self.fd`."""
        return str(self.path / name) if self.fd is None else name

    def entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.path if self.fd is None else self.fd) as found:
            return list(found)

    def open(self, name: str) -> BinaryIO:
        """A regular file, for reading. Opening a device can itself act, so the type is checked first."""
        before = os.stat(self.name(name), dir_fd=self.fd, follow_symlinks=False)
        if stat.S_ISDIR(before.st_mode):
            raise Refusal(f"'{name}' is a folder. List it with ls, then name one of its files.")
        if not stat.S_ISREG(before.st_mode):
            raise Refusal(f"'{name}' is not a regular file but a pipe, socket, device or link. Name a file.")
        file = os.fdopen(os.open(self.name(name), _READ, dir_fd=self.fd), "rb")
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode) or (WINDOWS and _moved(self.path / name, file)):
            file.close()
            raise Refusal(f"'{name}' was replaced while it was being opened. Try again.")
        return file


def open_file(root: Path, path: Path) -> BinaryIO:
    """Open a resolved path under `root`, following no link that has appeared since it was resolved."""
    if path == root:
        raise Refusal("That is the workspace's folder. List it with ls, then name one of its files.")
    with open_folder(root, path.parent) as folder:
        return folder.open(path.name)


def hold(root: Path, path: Path) -> int:
    """A descriptor of a file or folder under `root`, reached through no link. The caller closes it."""
    with open_folder(root, path.parent) as folder:
        return os.open(folder.name(path.name), _READ, dir_fd=folder.fd)


def _moved(path: Path, file: BinaryIO) -> bool:
    return path.resolve() != path or not os.path.samestat(path.stat(), os.fstat(file.fileno()))


if sys.platform == "win32":
    _READ = os.O_RDONLY | os.O_BINARY
    CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY

    def odd_name(name: str) -> bool:
        """Whether Windows would take this name for another file, a hidden stream or a device."""
        if sys.version_info >= (3, 13):
            return ":" in name or os.path.isreserved(name)
        return ":" in name or name != name.rstrip(". ") or Path(name).is_reserved()

    @contextlib.contextmanager
    def open_folder(root: Path, path: Path, *, create: bool = False) -> Iterator[Folder]:
        if path.resolve() != path:
            raise NotADirectoryError(20, "A folder on the way was replaced by a link")
        if create:
            path.mkdir(parents=True, exist_ok=True)
        os.scandir(path).close()
        yield Folder(path, None)

    def copy_rights(fd: int, source: os.stat_result) -> None:
        """A new file inherits its folder's access list."""

    def sync_folder(folder: Folder) -> None:
        """NTFS journals a rename by itself."""

else:
    _READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

    def odd_name(name: str) -> bool:
        return False

    @contextlib.contextmanager
    def open_folder(root: Path, path: Path, *, create: bool = False) -> Iterator[Folder]:
        """Walk down from `root` one name at a time, refusing links."""
        fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in path.relative_to(root).parts:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                fd, parent = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
                os.close(parent)
            yield Folder(path, fd)
        finally:
            os.close(fd)

    def copy_rights(fd: int, source: os.stat_result) -> None:
        with contextlib.suppress(OSError):
            os.fchown(fd, source.st_uid, source.st_gid)
        os.fchmod(fd, stat.S_IMODE(source.st_mode))

    def sync_folder(folder: Folder) -> None:
        assert folder.fd is not None
        with contextlib.suppress(OSError):
            os.fsync(folder.fd)
