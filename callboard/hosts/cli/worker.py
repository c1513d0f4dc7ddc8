"""The commands that start workers and show them."""

from typing import Annotated

import typer

from callboard.hosts.cli import options
from callboard.hosts.cli.launch import MODEL, Launch, takes


@takes(*MODEL)
def worker(
    team: Annotated[str, typer.Argument(metavar="app:team", help="A team in a module here or on the Python path.")],
    launch: Launch,
    processes: Annotated[int, typer.Option("--processes", "-p", min=1, help="How many workers.")] = 1,
    role: Annotated[
        list[str] | None,
        typer.Option("--role", "--roles", metavar="AGENT", help="Take only this agent's tasks. Repeatable."),
    ] = None,
    slots: Annotated[int, typer.Option(min=1, help="Tasks in progress at once in each worker.")] = 64,
    lease: Annotated[
        float | None, typer.Option(help="Seconds of silence before a worker's tasks are taken. By default the team's.")
    ] = None,
    grace: Annotated[float, typer.Option(min=0, help="Seconds for tasks to finish after SIGTERM or Ctrl-C.")] = 20,
    restarts: Annotated[int, typer.Option(min=0, help="Deaths a minute for each worker before the pool stops.")] = 60,
    journal: options.Journal = None,
    log: options.Log = None,
) -> None:
    """Work on a team's submitted runs until stopped."""
    import asyncio

    from callboard.api.workers import WorkerPool
    from callboard.hosts.cli import pooling

    roles = [name.strip() for given in role or () for name in given.split(",")]
    pool = WorkerPool(
        team,
        processes,
        journal=journal,
        roles=roles,
        slots=slots,
        lease=lease,
        grace=grace,
        restarts=restarts,
        launch=launch.given() | {"spec": team},
    )
    raise typer.Exit(asyncio.run(pooling.serve(pool, team)))


def workers(journal: options.Journal = None, as_json: options.AsJson = False) -> None:
    """List workers, with the tasks that each holds and since when."""
    import asyncio

    from callboard.hosts.cli import journals, listing

    asyncio.run(listing.show_workers(journals.existing_pool(journal), as_json))
