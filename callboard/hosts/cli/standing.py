"""The commands about what outlasts a run: schedules, accounts, and what is kept about someone."""

from typing import Annotated

import typer

from callboard.hosts.cli import options
from callboard.hosts.cli.launch import Launch

Name = Annotated[str, typer.Argument(help="The schedule's name.")]


def schedule(
    team: Annotated[str, typer.Argument(metavar="app:team")],
    name: Name,
    cron: Annotated[str, typer.Argument(help="Minute, hour, day, month and weekday, as in '30 9 * * MON-FRI'.")],
    goal: Annotated[str | None, typer.Argument(help="What to do, unless --workflow is given.")] = None,
    workflow: options.WorkflowName = None,
    given: options.WorkflowInput = None,
    timezone: Annotated[str, typer.Option(help="As in Europe/Oslo.")] = "UTC",
    journal: options.Journal = None,
) -> None:
    """Have a team's workers start a run at set times."""
    import asyncio

    from callboard.hosts.cli import teams, terminal

    made = teams.make(Launch(spec=team), journal)
    asyncio.run(made.schedule(name, cron, teams.goal_of(made, goal, workflow, given), timezone))
    terminal.say(f"Scheduled. It fires while a worker serves the team: callboard worker {team}")


def unschedule(name: Name, journal: options.Journal = None) -> None:
    """End a schedule."""
    import asyncio

    from callboard.hosts.cli import journals

    asyncio.run(journals.existing_pool(journal).unschedule(name))


def schedules(journal: options.Journal = None, as_json: options.AsJson = False) -> None:
    """List the schedules, with the time at which each fires next."""
    import asyncio
    from datetime import datetime
    from zoneinfo import ZoneInfo

    from callboard.hosts.cli import journals, listing, terminal

    found = asyncio.run(journals.existing_pool(journal).schedules())
    if as_json:
        return terminal.show_json(found)
    times = [f"{datetime.fromtimestamp(each.next_at, ZoneInfo(each.timezone)):%Y-%m-%d %H:%M}" for each in found]
    rows = [
        ([each.name, each.team, each.cron, each.timezone, time], ()) for each, time in zip(found, times, strict=True)
    ]
    return listing.show_table(["SCHEDULE", "TEAM", "CRON", "ZONE", "NEXT"], rows)


def spending(journal: options.Journal = None, as_json: options.AsJson = False) -> None:
    """Show what each account has spent."""
    import asyncio

    from callboard.hosts.cli import journals, listing, terminal

    found = asyncio.run(journals.existing_pool(journal).spending())
    if as_json:
        return terminal.show_json(found)
    rows = [([each.account, f"${each.usd:.4f}", f"{each.tokens:,}", f"{each.turns:,}"], ()) for each in found]
    return listing.show_table(["ACCOUNT", "COST", "TOKENS", "TURNS"], rows)


def forget(
    metadata: Annotated[str | None, typer.Option(metavar="JSON", help="Every run that has these items.")] = None,
    memory_scope: Annotated[str | None, typer.Option(help="This scope's memory and every run that has it.")] = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Cancel and delete all that belongs to some metadata or a memory scope."""
    import asyncio

    from callboard.hosts.cli import journals, lines, terminal

    wanted = None if metadata is None else lines.json_object(metadata, "--metadata")
    deleted = asyncio.run(journals.existing_pool(journal).forget(metadata=wanted, memory_scope=memory_scope))
    if as_json:
        terminal.show_json(deleted)
    terminal.say(f"Deleted {lines.count(len(deleted), 'run')}.")
