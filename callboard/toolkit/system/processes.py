"""Limiting a process, and ending one with everything that it has started."""

import contextlib
import os
import signal
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

if sys.platform == "win32":

    def limit_self(memory: int, seconds: float) -> None:
        """Windows has no resource limits; the parent's clock still applies."""

    def end_tree(pid: int, *, running: bool) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            for process in [top := psutil.Process(pid), *top.children(recursive=True)] if running else ():
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def end_writers(pipes: Iterable[int]) -> None:
        """Windows does not say who holds a pipe."""

else:
    import resource

    def limit_self(memory: int, seconds: float) -> None:
        """Cap this process's memory, and its CPU time from now on, which also ends it if it is orphaned."""
        cpu = int(sum(os.times()[:2]) + 4 * seconds) + 1
        for kind, limit in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_CPU, cpu), (resource.RLIMIT_CORE, 0)):
            with contextlib.suppress(ValueError):
                resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))

    def end_tree(pid: int, *, running: bool) -> None:
        """Kill a session's leader, all in its session and all their descendants."""
        doomed: set[int] = set()
        # Each is stopped as it is found, so that none forks or loses its parent behind the search.
        _signal([-pid], signal.SIGSTOP)
        while new := _family(pid) - doomed:
            _signal(new, signal.SIGSTOP)
            doomed |= new
        _signal([-pid, *[pid] * running, *doomed], signal.SIGKILL)

    def end_writers(pipes: Iterable[int]) -> None:
        """Kill the orphans that left the session and still hold the writing end of a child's pipe."""
        import psutil

        wanted = {f"pipe:[{os.fstat(fd).st_ino}]" for fd in pipes}
        for process in psutil.process_iter():
            # psutil does not list pipes, so this search works only where there is a /proc.
            with contextlib.suppress(OSError, psutil.Error):
                ours = os.getpid() in (process.pid, process.ppid())
                links = () if ours else Path(f"/proc/{process.pid}/fd").iterdir()
                if any(os.readlink(fd) in wanted and fd.lstat().st_mode & stat.S_IWUSR for fd in links):
                    _signal((child.pid for child in process.children(recursive=True)), signal.SIGKILL)
                    end_tree(process.pid, running=True)

    def _family(session: int) -> set[int]:
        import psutil

        seen: set[int] = set()
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid and pid not in seen and os.getsid(pid) == session:
                    seen |= {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
        return seen

    def _signal(pids: Iterable[int], number: int) -> None:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
