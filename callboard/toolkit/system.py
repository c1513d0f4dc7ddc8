"""Everything in the toolkit that differs between Linux and Windows."""

import contextlib
import hashlib
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from callboard.errors import Refusal

WINDOWS = sys.platform == "win32"
HAS_SANDBOX = sys.platform == "linux"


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


def find_program(name: str, untrusted: Path | None = None) -> str | None:
    """A program on the PATH, but never one in a folder that an agent can write."""
    for folder in os.get_exec_path():
        # A name with a folder keeps Windows from looking in the current one first.
        found = shutil.which(os.path.join(folder, name + ".exe" * WINDOWS)) if os.path.isabs(folder) else None
        if found and not (untrusted and Path(found).is_relative_to(untrusted)):
            return found
    return None


def plain_environment() -> dict[str, str]:
    """The variables that programs need in order to run, and none that holds a key."""
    names = (
        "PATH HOME LANG LC_ALL LC_CTYPE TZ TMPDIR LD_LIBRARY_PATH XDG_CONFIG_HOME TESSDATA_PREFIX "
        "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT TEMP TMP USERPROFILE APPDATA LOCALAPPDATA"
    )
    return {name: os.environ[name] for name in names.split() if name in os.environ}


if sys.platform == "win32":
    import msvcrt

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

    def copy_rights(fd: int, source: os.stat_result) -> None:
        """A new file inherits its folder's access list."""

    def sync_folder(folder: Folder) -> None:
        """NTFS journals a rename by itself."""

    def limit_self(memory: int, seconds: float) -> None:
        """Windows has no resource limits; the parent's clock still applies."""

    def end_tree(pid: int, *, running: bool) -> None:
        if running:
            program = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            subprocess.run([program, "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)

    def end_writers(pipes: Iterable[int]) -> None:
        """Windows does not say who holds a pipe."""

else:
    import fcntl
    import resource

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

    def copy_rights(fd: int, source: os.stat_result) -> None:
        with contextlib.suppress(OSError):
            os.fchown(fd, source.st_uid, source.st_gid)
        os.fchmod(fd, stat.S_IMODE(source.st_mode))

    def sync_folder(folder: Folder) -> None:
        assert folder.fd is not None
        with contextlib.suppress(OSError):
            os.fsync(folder.fd)

    def limit_self(memory: int, seconds: float) -> None:
        """Cap this process's memory, and its CPU time from now on, which also ends it if it is orphaned."""
        cpu = int(sum(os.times()[:2]) + 4 * seconds) + 1
        for kind, limit in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_CPU, cpu), (resource.RLIMIT_CORE, 0)):
            with contextlib.suppress(ValueError):
                resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))

    def end_tree(pid: int, *, running: bool) -> None:
        """Kill a session's leader, all in its session and all their descendants."""
        doomed = {pid} if running else set()
        # Each is stopped as it is found, so that none forks or loses its parent behind the search.
        _signal([-pid], signal.SIGSTOP)
        while new := {p for p, up, sid in _processes() if p not in doomed and (sid == pid or up in doomed)}:
            _signal(new, signal.SIGSTOP)
            doomed |= new
        _signal([-pid, *doomed], signal.SIGKILL)

    def end_writers(pipes: Iterable[int]) -> None:
        """Kill the orphans that left the session and still hold the writing end of a child's pipe."""
        wanted = {f"pipe:[{os.fstat(fd).st_ino}]" for fd in pipes}
        for pid, parent, _ in _processes():
            with contextlib.suppress(OSError):
                links = Path(f"/proc/{pid}/fd").iterdir() if os.getpid() not in (pid, parent) else ()
                if any(os.readlink(fd) in wanted and fd.lstat().st_mode & stat.S_IWUSR for fd in links):
                    end_tree(pid, running=True)

    def _processes() -> Iterator[tuple[int, int, int]]:
        """Each process, its parent and its session."""
        for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", 0) as file:
                fields = file.read(1024).rpartition(b")")[2].split()
                yield int(name), int(fields[1]), int(fields[3])

    def _signal(pids: Iterable[int], number: int) -> None:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
