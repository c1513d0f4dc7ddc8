"""One worker of a `WorkerPool`, which talks to it over standard input and output."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from callboard.api.team import AgentTeam

PR_SET_PDEATHSIG = 1


def main() -> None:
    # Ctrl-C reaches the pool too, which then says what to do.
    signal.signal(signal.SIGINT, lambda *_: None)
    if sys.platform == "linux":
        import ctypes

        # The end of the pipe tells of the pool's death as well, but not to a worker that is frozen or stuck.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    orders, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        # A tool's forked child that kept the pipes open would hide this process's death from the pool.
        ends = orders.fileno(), replies.fileno()
        os.register_at_fork(after_in_child=lambda: [os.dup2(nothing, end) for end in ends])
    if not (line := orders.readline()):
        return
    settings = json.loads(line)
    sys.path += [entry for entry in settings["path"] if entry and entry not in sys.path]
    # A tool that computes on a thread would otherwise keep each step of a commit waiting for 5 ms.
    sys.setswitchinterval(0.001)

    import asyncio

    from callboard.errors import CallboardError, JournalError

    try:
        asyncio.run(_serve(_team(settings), settings["serve"], orders, replies))
    except CallboardError as error:
        misuse = not isinstance(error, JournalError) or error.misuse
        print(json.dumps({"error": str(error)[:4000], "misuse": misuse}), file=replies, flush=True)
        sys.exit(1)


def _team(settings: dict[str, Any]) -> "AgentTeam":
    from callboard.errors import ConfigurationError
    from callboard.hosts.cli import logs, teams
    from callboard.hosts.cli.launch import Launch

    logs.configure(os.environ.get("CALLBOARD_LOG"))
    journal, options = settings["journal"], settings["options"]
    if settings["launch"] or journal:
        team = teams.make(Launch(**settings["launch"] or {"spec": settings["team"]}), journal, **options)
    else:
        team = teams.load(settings["team"]).replace(**options)
    if not team.store.is_shared:
        raise ConfigurationError(
            f"Team '{team.name}' keeps its journal in memory, where no worker can see it. Give it a path or a URL."
        )
    return logs.logged(team)


async def _serve(team: "AgentTeam", options: dict[str, Any], orders: TextIO, replies: TextIO) -> None:
    import asyncio

    import anyio

    loop, go, stop = asyncio.get_running_loop(), anyio.Event(), anyio.Event()

    def obey() -> None:
        for line in orders:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(go.set)
                if json.loads(line) == "stop":
                    loop.call_soon_threadsafe(stop.set)
        os._exit(1)

    threading.Thread(target=obey, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop.set))

    async def roll_call() -> None:
        print(json.dumps("ready"), file=replies, flush=True)
        await go.wait()

    await team.serve(**options, stop=stop, on_ready=roll_call)


if __name__ == "__main__":
    main()
