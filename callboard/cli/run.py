"""The commands that drive a run."""

from typing import Annotated

import typer

from callboard.cli import options


def run(
    words: Annotated[list[str], typer.Argument(metavar="[app:team] GOAL", help="A team of yours, and what to do.")],
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    id: Annotated[str | None, typer.Option(help="A name for the run. One that exists is continued.")] = None,
    budget: options.Limits = None,
    mode: options.PolicyMode = None,
    network: options.PolicyNetwork = None,
    allow: options.Allow = None,
    mcp: options.Mcp = None,
    scripts: options.Scripts = None,
    solo: options.Solo = False,
    temperature: options.Temperature = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Spread the tasks over this many processes.")] = None,
    journal: options.Journal = None,
    tui: options.Tui = False,
    log: options.Log = None,
    quiet: options.Quiet = False,
    as_json: options.AsJson = False,
) -> None:
    """Give a goal to your team, or to a ready-made one that works on this folder."""
    import asyncio

    from callboard.cli import driving, teams

    *named, goal = words
    if len(named) > 1 or (not named and teams.SPEC.fullmatch(goal)):
        raise typer.BadParameter('Give one goal, in quotes: callboard run [app:team] "GOAL"')
    launch = teams.Launch(
        named[0] if named else None, model, base_url, mode, network, allow, mcp, scripts, solo, temperature
    )
    order = {"id": id, "budget": teams.budget_of(budget)}
    if workers and tui:
        raise typer.BadParameter(
            "--tui drives the run in this process. With --workers, use `callboard watch` beside it."
        )
    if workers:
        from callboard.cli import pooling

        pooled = pooling.drive(launch.team(journal), journal, workers, goal, as_json, quiet, **order)
        raise typer.Exit(asyncio.run(pooled))
    raise typer.Exit(asyncio.run(driving.drive(launch.team(journal), goal, as_json, quiet, tui, **order)))


def resume(
    words: Annotated[
        list[str],
        typer.Argument(metavar="[app:team] RUN [MESSAGE]", help="Name the team only if the run was started from code."),
    ],
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    budget: options.Limits = None,
    mode: options.PolicyMode = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Give failed tasks another go.")] = False,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Go on although the team's tools have changed.")
    ] = False,
    journal: options.Journal = None,
    tui: options.Tui = False,
    log: options.Log = None,
    quiet: options.Quiet = False,
    as_json: options.AsJson = False,
) -> None:
    """Go on after a crash, a decision or a spent budget, or send a follow-up."""
    import asyncio
    from dataclasses import replace

    from callboard.cli import driving, teams

    spec = words.pop(0) if len(words) > 1 and teams.SPEC.fullmatch(words[0]) else None
    if len(words) > 2:
        raise typer.BadParameter("Put the message in quotes.")
    run_id, message = [*words, None][:2]
    launch = teams.Launch(spec) if spec else asyncio.run(teams.launch_of(run_id or "", journal))
    if model or base_url:
        launch = replace(launch, model=model or launch.model, base_url=base_url)
    team = replace(launch, mode=mode or launch.mode).team(journal or (None if spec else options.DEFAULT_JOURNAL))
    order = {"budget": teams.budget_of(budget), "retry_failed": retry_failed, "accept_changes": accept_changes}
    raise typer.Exit(asyncio.run(driving.drive(team, None, as_json, quiet, tui, id=run_id, message=message, **order)))


def demo(
    folder: Annotated[
        str | None, typer.Option("--dir", help="Work here, on the invoices and ledger if it has them already.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="A real model in place of the rules.")] = None,
    base_url: options.BaseUrl = None,
    kill: Annotated[bool, typer.Option(help="Kill the team in mid-run and resume it.")] = True,
    as_json: options.AsJson = False,
) -> None:
    """Watch a team check invoices against a ledger, get killed, and carry on. Needs no key and no network."""
    import asyncio

    from callboard.cli.demo.show import show

    raise typer.Exit(asyncio.run(show(folder, model, base_url, kill, as_json)))
