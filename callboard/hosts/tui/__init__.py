"""The full-screen view of a run. Textual is imported when one is opened."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from callboard.errors import MissingExtra

if TYPE_CHECKING:
    from callboard import AgentPool, AgentTeam, Run, RunResult
    from callboard.hosts.tui.app import WatchApp


async def watch(pool: "AgentPool", run: "str | Run | None" = None) -> None:
    """Show a run until the person quits, which leaves it as it is. A `Run` handle also gives streaming text.

    `pool` is a team or an `AgentPool`. By default the run is its newest that is under way.
    """
    from callboard.hosts.cli.showing import choose_run

    app = _app()
    async with pool:
        await app(pool, await choose_run(pool, run) if isinstance(run, str | None) else run).run_async()


async def drive(team: "AgentTeam", goal: str | None, **options: Any) -> "RunResult":
    """Drive a run under the view, going on after each decision. Quitting suspends it."""
    from callboard.hosts.cli.signals import until_interrupted

    app = _app()
    async with team:
        run = await team.start(goal, **options)
        await until_interrupted(app(team, run, drives=True).run_async())
    return await team.get(run.id)


def _app() -> "type[WatchApp]":
    if find_spec("textual") is None:
        raise MissingExtra("The full-screen view", "tui")
    from callboard.hosts.tui.app import WatchApp

    return WatchApp
