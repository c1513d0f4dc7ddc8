"""A pool of worker processes on this machine."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

import anyio

from callboard.actors.run.coordinator import SUSPENSION_GRACE
from callboard.errors import CallboardError, ConfigurationError, JournalError
from callboard.log import warn

FAILURES = 8
"""Times in a row that a worker may fail by itself, with ever longer pauses, before the pool gives up."""


class WorkerPool:
    """`async with WorkerPool("app:team", processes=4):` serves the team's submitted runs, and drains on leaving.

    Args:
        team: `module:name`. Each worker imports it, so it cannot be in `__main__`.
        journal: a path or URL, in place of the team's own.
        roles: the agents whose tasks these workers take. By default all.
        slots: tasks in progress at once in each worker, over all runs.
        lease: in place of the team's own.
        grace: seconds that tasks in progress get to finish when the pool stops.
        restarts: how often in a minute each worker may die and be replaced. Once more stops the pool.
        only: the id of the one run that these workers are for.
        launch: options of the command line, as in `AgentTeam.launch`, with which each worker makes the team.
    """

    def __init__(
        self,
        team: str,
        processes: int = 1,
        *,
        journal: str | os.PathLike[str] | None = None,
        roles: Iterable[str] = (),
        slots: int = 64,
        lease: float | None = None,
        grace: float = 20,
        restarts: int = 60,
        only: str | None = None,
        launch: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(team, str):
            raise ConfigurationError('Workers import their team by name. Give it as "module:name", as in "app:team".')
        if not isinstance(journal, str | os.PathLike | None):
            raise ConfigurationError("A pool's journal is a path or a postgresql:// URL.")
        if processes < 1 or grace < 0 or restarts < 0:
            raise ConfigurationError("A pool needs at least one process, and no negative grace or restarts.")
        self._processes, self._grace, self._restarts = processes, grace, restarts
        roles = [roles] if isinstance(roles, str) else list(roles)
        self._settings: dict[str, Any] = {
            "team": team,
            "launch": launch and dict(launch),
            "journal": journal and os.fspath(journal),
            "options": {} if lease is None else {"lease": lease},
            "serve": {"roles": roles, "slots": slots, "grace": grace, "only": only},
        }
        self._workers: set[_Worker] = set()
        self._keepers: list[asyncio.Task[None]] = []
        self._stopping = asyncio.Event()
        self._failure: Exception | None = None

    @property
    def pids(self) -> list[int]:
        """The process ids of the pool's workers."""
        return sorted(worker.process.pid for worker in self._workers)

    async def __aenter__(self) -> Self:
        """Returns once every worker has loaded the team and reached the journal."""
        self._stopping, self._failure = asyncio.Event(), None
        try:
            workers = [await self._spawn() for _ in range(self._processes)]
            for worker in workers:
                if not await worker.ready():
                    raise await worker.ending() or CallboardError(f"A worker {worker.fate} while it was starting.")
        except BaseException:
            await self._kill()
            raise
        self._keepers = [asyncio.create_task(self._keep(worker)) for worker in workers]
        return self

    async def __aexit__(self, kind: object, *error: object) -> None:
        self.stop()
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(self._keepers, timeout=self._grace + SUSPENSION_GRACE + 3)
        finally:
            await self._kill()
        if self._failure and kind is None:
            raise self._failure

    def stop(self) -> None:
        """Begin to drain."""
        self._stopping.set()
        for worker in self._workers:
            worker.tell("stop")

    async def wait(self) -> None:
        """Return after `stop`. Raises if the pool gave up instead."""
        await self._stopping.wait()
        if self._failure:
            raise self._failure

    async def _spawn(self) -> "_Worker":
        # -P keeps a file in the current folder from standing in for a module that we import.
        command = [sys.executable, "-P", "-m", "callboard.hosts.cli.worker_process"]
        pipe = asyncio.subprocess.PIPE
        worker = _Worker(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe))
        self._workers.add(worker)
        # Through the pipe, since any user can read a command line and the URL may hold a password.
        worker.tell(self._settings | {"path": list(map(str, sys.path))})
        return worker

    async def _keep(self, worker: "_Worker") -> None:
        """Keep one place in the pool filled."""
        deaths: list[float] = []
        failures, ready = 0, True
        try:
            while True:
                worker.tell("stop" if self._stopping.is_set() else "go")
                began, error = time.monotonic(), await worker.ending()
                self._workers.remove(worker)
                if self._stopping.is_set():
                    return
                now = time.monotonic()
                deaths = [*(when for when in deaths if when > now - 60), now]
                failures = (failures if now < began + 60 else 0) + 1 if error or not ready else 0
                cause = f"failed: {error}" if error else f"{worker.fate}."
                if len(deaths) > self._restarts or failures > FAILURES:
                    count = f"{failures} times in a row" if failures > FAILURES else f"{len(deaths)} times in a minute"
                    raise CallboardError(
                        f"The pool stopped, since a worker ended {count}. The last {cause} Its runs stay queued."
                    )
                warn(f"A worker {cause} Starting another.", pid=worker.process.pid)
                with anyio.move_on_after(2.0 ** (failures - 2) if failures else 0):
                    await self._stopping.wait()
                    return
                worker = await self._spawn()
                ready = await worker.ready()
        except (CallboardError, OSError) as error:
            self._failure = error
            self.stop()

    async def _kill(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        workers, self._workers = self._workers, set()
        for worker in workers:
            with suppress(ProcessLookupError):
                worker.process.kill()
        with anyio.move_on_after(5, shield=True):
            for worker in workers:
                await worker.process.wait()


class _Worker:
    """The pool's end of a worker's pipes, which carry a JSON value a line."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._error: CallboardError | None = None

    @property
    def fate(self) -> str:
        code = self.process.returncode or 0
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def tell(self, message: object) -> None:
        if (pipe := self.process.stdin) and not pipe.is_closing():
            pipe.write(json.dumps(message).encode() + b"\n")

    async def ready(self) -> bool:
        return await self._hear() == "ready"

    async def ending(self) -> CallboardError | None:
        """Wait until the process is gone. Returns the error that it gave, if any."""
        await self._hear()
        await self.process.wait()
        return self._error

    async def _hear(self) -> object:
        assert self.process.stdout is not None
        while line := await self.process.stdout.readline():
            if line.startswith(b'"ready"'):
                return "ready"
            if line.startswith(b'{"error"'):
                said = json.loads(line)
                self._error = (ConfigurationError if said["misuse"] else JournalError)(said["error"])
        return None
