"""The commands that drive a run."""

from dataclasses import replace
from typing import Annotated

import typer

from callboard.hosts.cli import options
from callboard.hosts.cli.launch import MODEL, POLICY, TOOLS, Launch, takes

Team = Annotated[str | None, typer.Argument(metavar="[app:team]", help="By default a ready-made team.")]


@takes(*MODEL, *POLICY, *TOOLS)
def run(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[app:team] GOAL", help="A team of yours, and what to do. Piped input is added to it."),
    ] = None,
    *,
    launch: Launch,
    id: Annotated[str | None, typer.Option(help="A name for the run. One that exists is continued.")] = None,
    budget: options.Limits = None,
    workflow: options.WorkflowName = None,
    given: options.WorkflowInput = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Spread the tasks over this many processes.")] = None,
    journal: options.Journal = None,
    tui: options.Tui = False,
    log: options.Log = None,
    quiet: options.Quiet = False,
    as_json: options.AsJson = False,
) -> None:
    """Give a goal to your team, or to a ready-made one that works on this folder."""
    import asyncio

    from callboard.hosts.cli import driving, piping, pooling, teams

    given_words = words or []
    is_text = bool(given_words) and not workflow and (len(given_words) > 1 or not teams.SPEC.fullmatch(given_words[0]))
    named, text = (given_words[:-1], given_words[-1]) if is_text else (given_words, None)
    if not workflow and len(named) < 2:
        text = piping.with_piped_input(text)
    if len(named) > 1 or not (text is not None or workflow):
        raise typer.BadParameter('Give one goal, in quotes: callboard run [app:team] "GOAL"')
    if workers and tui:
        raise typer.BadParameter("--tui drives the run here. With --workers, use `callboard watch` beside it.")
    limits = options.budget_of(budget)
    driver = driving.Driver(teams.make(replace(launch, spec=named[0] if named else None), journal), as_json, quiet)
    goal = teams.goal_of(driver.team, text, workflow, given)
    if workers:
        raise typer.Exit(asyncio.run(pooling.drive(driver, journal, workers, goal, id, limits)))
    raise typer.Exit(asyncio.run(driver.drive(goal, tui, id=id, budget=limits)))


@takes(*MODEL, *POLICY)
def resume(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[app:team] [RUN [MESSAGE]]",
            help="By default the newest run. Name the team only if the run was started from code.",
        ),
    ] = None,
    *,
    launch: Launch,
    budget: options.Limits = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Give failed tasks another go.")] = False,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Go on although the team's tools or hooks have changed.")
    ] = False,
    replace_policy: Annotated[
        bool, typer.Option("--replace-policy", help="Drop the run's earlier policies and deny rules for the team's.")
    ] = False,
    journal: options.Journal = None,
    tui: options.Tui = False,
    log: options.Log = None,
    quiet: options.Quiet = False,
    as_json: options.AsJson = False,
) -> None:
    """Go on after a crash, a decision or a spent budget, or send a follow-up."""
    import asyncio

    from callboard.hosts.cli import driving, teams

    words = list(words or ())
    spec = (
        words.pop(0)
        if words and teams.SPEC.fullmatch(words[0]) and (words[1:] or not teams.is_run(words[0], journal))
        else None
    )
    if len(words) > 2:
        raise typer.BadParameter("Put the message in quotes.")
    run_id, message = words[0] if words else teams.newest_run(spec, journal), words[1] if len(words) == 2 else None
    order = {"budget": options.budget_of(budget), "retry_failed": retry_failed, "accept_changes": accept_changes}
    team = teams.make(*teams.recall(replace(launch, spec=spec), run_id, journal))
    if not replace_policy and any(name in launch.given() for name in POLICY):
        team, replace_policy = teams.under_amended_policy(team, run_id, launch), True
    order["replace_policy"] = replace_policy
    driver = driving.Driver(team, as_json, quiet, spec)
    raise typer.Exit(asyncio.run(driver.drive(None, tui, id=run_id, message=message, **order)))


@takes(*MODEL, *POLICY, *TOOLS)
def chat(
    launch: Launch,
    team: Team = None,
    id: Annotated[str | None, typer.Option(help="A name for the conversation. One that exists is continued.")] = None,
    budget: options.Limits = None,
    journal: options.Journal = None,
) -> None:
    """Talk with a team. Ctrl-C interrupts a turn, and /help lists the commands."""
    from contextlib import suppress

    from callboard.errors import RunNotFound
    from callboard.hosts.cli import chatting, teams

    launch = replace(launch, spec=team)
    if id:
        with suppress(RunNotFound):
            launch, journal = teams.recall(launch, id, journal)
    chatting.Chat(teams.make(launch, journal), id, options.budget_of(budget)).converse()


@takes(*MODEL, *POLICY, *TOOLS)
def acp(
    launch: Launch,
    team: Team = None,
    budget: options.Limits = None,
    journal: options.Journal = None,
    log: options.Log = None,
) -> None:
    """Serve a team to an editor, over the Agent Client Protocol."""
    import asyncio
    from importlib.util import find_spec

    from callboard.errors import MissingExtra

    if find_spec("acp") is None:
        raise MissingExtra("callboard acp", "acp")
    from callboard.hosts.acp.server import serve

    asyncio.run(serve(replace(launch, spec=team), journal, options.budget_of(budget)))


def demo(
    folder: Annotated[
        str | None, typer.Option("--dir", help="Work here, on the invoices and ledger if it has them already.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="A real model in place of the rules.")] = None,
    base_url: Annotated[str | None, typer.Option(help="The address of that model's server.")] = None,
    kill: Annotated[bool, typer.Option(help="Kill the team in mid-run and resume it.")] = True,
    web: Annotated[bool, typer.Option("--web", help="Show it in a browser, where you approve the report.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Watch a team check invoices against a ledger, get killed, and carry on. Needs no key and no network."""
    import asyncio

    from callboard.hosts.cli.demo.show import show, show_on_the_web

    if web and as_json:
        raise typer.BadParameter("--web shows the run on a page, so it does not go with --json.")
    if web:
        raise typer.Exit(asyncio.run(show_on_the_web(folder, model, base_url)))
    raise typer.Exit(asyncio.run(show(folder, model, base_url, kill, as_json)))
