"""The commands that show or check a run, or the set-up."""

from typing import Annotated

import typer

from callboard.hosts.cli import options
from callboard.hosts.cli.launch import Launch, takes


def watch(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="By default the newest that is under way.")] = None,
    journal: options.Journal = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON instead.")] = False,
) -> None:
    """See a run live, and steer it. Closing the view leaves the run alone."""
    import asyncio

    from callboard.hosts import tui
    from callboard.hosts.cli import journals, showing, signals, terminal

    pool = journals.existing_pool(journal)
    if terminal.has_screen() and not as_json:
        raise typer.Exit(signals.INTERRUPTED if asyncio.run(signals.until_interrupted(tui.watch(pool, run))) else 0)
    raise typer.Exit(asyncio.run(showing.show_events(pool, run, 0, follow=True, as_json=as_json, brief=True)))


def show(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="By default the newest.")] = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a run's outcome, tasks, cost by agent and audit trail."""
    import asyncio

    from callboard.hosts.cli import journals, showing

    pool = journals.existing_pool(journal)
    asyncio.run(showing.show_run(pool, run or asyncio.run(journals.newest(pool)), as_json))


def events(
    run: options.RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run stops.")] = False,
    after: Annotated[int, typer.Option(min=0, metavar="SEQ", help="Start after this event.")] = 0,
    journal: options.Journal = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Print a run's events."""
    import asyncio

    from callboard.hosts.cli import journals, showing

    raise typer.Exit(asyncio.run(showing.show_events(journals.existing_pool(journal), run, after, follow, as_json)))


@takes("mode")
def replay(
    words: Annotated[
        list[str], typer.Argument(metavar="[app:team] RUN", help="Name the team if the run was started from code.")
    ],
    launch: Launch,
    unfinished: Annotated[bool, typer.Option("--unfinished", help="Every run of app:team that has not ended.")] = False,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Check today's code against a recorded run. No model or tool is called; a difference exits with 1."""
    import asyncio
    from dataclasses import asdict, replace

    from callboard import testing
    from callboard.hosts.cli import teams, terminal

    if unfinished:
        if len(words) > 1 or not teams.SPEC.fullmatch(words[0]):
            raise typer.BadParameter("Name the team alone: callboard replay app:team --unfinished")
        launch = replace(launch, spec=words[0]).without_model_settings()
        reports = asyncio.run(testing.replay_unfinished(teams.make(launch, journal)))
        if as_json:
            terminal.show_json([{"ok": report.ok} | asdict(report) for report in reports])
        for report in [] if as_json else [report for report in reports if not report]:
            terminal.stdout.print(terminal.diff_text(f"Run {report.run_id}: {report}"))
        terminal.say(f"{sum(not report for report in reports)} of {len(reports)} unfinished runs differ.")
        raise typer.Exit(0 if all(reports) else 1)
    if len(words) > 2 or (len(words) == 1 and words[0].endswith(".jsonl")):
        raise typer.BadParameter("Give one run, or a team and a recording: callboard replay app:team FILE.jsonl")
    launch, run = replace(launch, spec=words[0] if len(words) == 2 else None), words[-1]
    if run.endswith(".jsonl"):
        journal = ":memory:"
    else:
        launch, journal = teams.recall(launch, run, journal)
    team = teams.make(launch.without_model_settings(), journal)
    report = asyncio.run(testing.replay(team, run))
    if as_json:
        terminal.show_json({"ok": report.ok} | asdict(report))
    else:
        terminal.stdout.print(terminal.diff_text(str(report)))
    raise typer.Exit(0 if report else 1)


@takes("model", "base_url")
def doctor(
    launch: Launch,
    verify: Annotated[bool, typer.Option("--verify", help="Read the whole journal and name what is damaged.")] = False,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Check the model's settings, the sandbox, the extras and the journal. No model is called."""
    import asyncio

    from callboard.hosts.cli import checkup

    raise typer.Exit(asyncio.run(checkup.show(launch.model, launch.base_url, journal, verify, as_json)))
