"""The commands that list runs and clear up after them."""

from typing import Annotated, Literal

import typer

from callboard.hosts.cli import options


def runs(
    status: Annotated[
        Literal["queued", "running", "waiting", "completed", "failed", "cancelled"] | None,
        typer.Option(help="Only runs with this status."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many at most.")] = 50,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """List runs, newest first, with what is queued, who holds what and what waits."""
    import asyncio
    from pathlib import Path

    from callboard.hosts.cli import journals, listing, terminal

    empty = journal is None and not Path(options.DEFAULT_JOURNAL).exists()
    found = [] if empty else asyncio.run(journals.existing_pool(journal).runs(status, limit=limit))
    if as_json:
        terminal.show_json(found)
    elif found:
        listing.show_runs(found)
    else:
        terminal.say(f"There are no {status + ' ' if status else ''}runs.")


def undo(
    run: options.RunId,
    preview: Annotated[bool, typer.Option("--preview", "--dry-run", help="Only show what would change.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask first.")] = False,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Revert what a run did to files. A file that has changed since is kept."""
    import asyncio

    from callboard.hosts.cli import journals, listing, terminal

    pool = journals.existing_pool(journal)
    confirm = terminal.is_interactive() and not (yes or preview)
    if confirm:
        report = asyncio.run(pool.undo(run, preview=True))
        listing.show_undo(report, preview=True, diffs=True)
        if not any(file.outcome in ("restored", "removed") for file in report.files):
            return
        terminal.confirm("Undo these?")
    report = asyncio.run(pool.undo(run, preview=preview))
    if as_json:
        terminal.show_json(report)
    else:
        listing.show_undo(report, preview, diffs=not confirm)


def delete(
    run: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs that have ended.")] = None,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help="Every run that ended longer ago than this.")
    ] = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Delete runs from the journal, with what `undo` would need."""
    import asyncio

    from callboard.hosts.cli import journals, lines, terminal

    if bool(run) == (older_than is not None):
        raise typer.BadParameter("Name runs, or give --older-than.")

    async def remove() -> list[str]:
        async with journals.existing_pool(journal) as pool:
            for run_id in run or ():
                await pool.delete(run_id)
            return run or await pool.prune(older_than or 0)

    deleted = asyncio.run(remove())
    if as_json:
        terminal.show_json(deleted)
    terminal.say(f"Deleted {lines.count(len(deleted), 'run')}.")
