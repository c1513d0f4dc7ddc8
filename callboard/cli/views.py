"""The commands that show a run, talk to a team or check the set-up."""

from typing import Annotated

import typer

from callboard.cli import options

Team = Annotated[str | None, typer.Argument(metavar="[app:team]", help="By default a ready-made team.")]


def watch(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="By default the newest that is under way.")] = None,
    journal: options.Journal = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON instead.")] = False,
) -> None:
    """See a run live, and steer it. Closing the view leaves the run alone."""
    import asyncio

    from callboard.cli import driving, showing, teams, terminal, tui

    pool = teams.existing_pool(journal)
    if terminal.has_screen() and not as_json:
        raise typer.Exit(driving.INTERRUPTED if asyncio.run(driving.until_interrupted(tui.watch(pool, run))) else 0)
    raise typer.Exit(asyncio.run(showing.show_events(pool, run, 0, follow=True, as_json=as_json, brief=True)))


def show(run: options.RunId, journal: options.Journal = None, as_json: options.AsJson = False) -> None:
    """Show a run's outcome, tasks, cost by agent and audit trail."""
    import asyncio

    from callboard.cli import showing, teams

    asyncio.run(showing.show_run(teams.existing_pool(journal), run, as_json))


def events(
    run: options.RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run stops.")] = False,
    after: Annotated[int, typer.Option(min=0, metavar="SEQ", help="Start after this event.")] = 0,
    journal: options.Journal = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Print a run's events."""
    import asyncio

    from callboard.cli import showing, teams

    raise typer.Exit(asyncio.run(showing.show_events(teams.existing_pool(journal), run, after, follow, as_json)))


def replay(
    words: Annotated[
        list[str], typer.Argument(metavar="[app:team] RUN", help="Name the team if the run was started from code.")
    ],
    mode: options.PolicyMode = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Check today's code against a recorded run. No model or tool is called; a difference exits with 1."""
    import asyncio
    from dataclasses import asdict, replace

    from callboard.cli import teams, terminal
    from callboard.testing import replay as replay_run

    if len(words) > 2:
        raise typer.BadParameter("Give one run: callboard replay [app:team] RUN")
    spec, run = words[0] if len(words) == 2 else None, words[-1]
    launch = teams.Launch(spec) if spec else asyncio.run(teams.launch_of(run, journal))
    launch = replace(launch, mode=mode or launch.mode, base_url=None)
    if journal:
        teams.existing_pool(journal)
    report = asyncio.run(replay_run(launch.team(journal or (None if spec else options.DEFAULT_JOURNAL)), run))
    if as_json:
        terminal.show_json({"ok": report.ok} | asdict(report))
    else:
        terminal.stdout.print(terminal.diff_text(str(report)))
    raise typer.Exit(0 if report else 1)


def chat(
    team: Team = None,
    id: Annotated[str | None, typer.Option(help="A name for the conversation. One that exists is continued.")] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    budget: options.Limits = None,
    mode: options.PolicyMode = None,
    network: options.PolicyNetwork = None,
    allow: options.Allow = None,
    mcp: options.Mcp = None,
    scripts: options.Scripts = None,
    solo: options.Solo = False,
    temperature: options.Temperature = None,
    journal: options.Journal = None,
) -> None:
    """Talk with a team. Ctrl-C interrupts a turn, and /help lists the commands."""
    import asyncio
    from contextlib import suppress

    from callboard.cli import chatting, teams
    from callboard.errors import ConfigurationError, RunNotFound

    launch = teams.Launch(team, model, base_url, mode, network, allow, mcp, scripts, solo, temperature)
    if id and not team:
        with suppress(ConfigurationError, RunNotFound):
            given = {name: value for name, value in vars(launch).items() if value is not None and value is not False}
            launch = teams.Launch(**vars(asyncio.run(teams.launch_of(id, journal))) | given)
    chatting.Chat(launch.team(journal), id, teams.budget_of(budget)).converse()


def acp(
    team: Team = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    budget: options.Limits = None,
    mode: options.PolicyMode = None,
    network: options.PolicyNetwork = None,
    allow: options.Allow = None,
    mcp: options.Mcp = None,
    scripts: options.Scripts = None,
    solo: options.Solo = False,
    temperature: options.Temperature = None,
    journal: options.Journal = None,
    log: options.Log = None,
) -> None:
    """Serve a team to an editor, over the Agent Client Protocol."""
    import asyncio
    from importlib.util import find_spec

    from callboard.cli import teams
    from callboard.errors import MissingExtra

    if find_spec("acp") is None:
        raise MissingExtra("callboard acp", "acp")
    from callboard.cli.acp.server import serve

    launch = teams.Launch(team, model, base_url, mode, network, allow, mcp, scripts, solo, temperature)
    asyncio.run(serve(launch, journal, teams.budget_of(budget)))


def doctor(
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Check the model's settings, the sandbox, the extras and the journal. No model is called."""
    import asyncio

    from callboard.cli import checkup

    raise typer.Exit(asyncio.run(checkup.show(model, base_url, journal, as_json)))
