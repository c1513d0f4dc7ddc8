"""The commands that record a person's decision."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from callboard.hosts.cli import options

if TYPE_CHECKING:
    from callboard import AgentPool

RequestId = Annotated[str, typer.Argument(metavar="REQUEST", help="A request's id, such as r1.")]
By = Annotated[str | None, typer.Option(help="Who decides. By default your user name.")]


def approve(
    run: options.RunId,
    request: RequestId,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="Run the call with these instead.")] = None,
    always: Annotated[bool, typer.Option("--always", help="Also allow such calls for the rest of the run.")] = False,
    by: By = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Let a call run or a plan go ahead. For a call in doubt: run it again."""
    from callboard.hosts.cli.lines import json_object

    edited = None if arguments is None else json_object(arguments, "--arguments")
    _record(
        run, by, journal, as_json, lambda pool, who: pool.approve(run, request, by=who, arguments=edited, always=always)
    )


def answer(
    run: options.RunId,
    request: RequestId,
    value: Annotated[str, typer.Argument(help="Text, yes or no, or JSON, as the request wants.")],
    by: By = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Answer a question, or give a deferred call its result."""
    from callboard.hosts.cli.lines import typed_value

    async def give(pool: "AgentPool", who: str | None) -> None:
        opened = [event.request async for event in pool.events(run) if event.type == "request_opened"]
        asked = next((each for each in opened if each.id == request), None)
        await pool.answer(run, request, typed_value(value, asked), by=who)

    _record(run, by, journal, as_json, give)


def signal(
    run: options.RunId,
    name: Annotated[str, typer.Argument(help="The name that the workflow receives.")],
    value: Annotated[str, typer.Argument(help="JSON, or else text.")] = "null",
    key: Annotated[str | None, typer.Option(help="A signal whose key was used before is not sent again.")] = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Send a signal to a workflow."""
    from callboard.hosts.cli.lines import typed_value

    _record(run, None, journal, as_json, lambda pool, _: pool.signal(run, name, typed_value(value), key=key))


def deny(
    run: options.RunId,
    request: RequestId,
    reason: Annotated[str, typer.Argument(help="What the model is told.")] = "",
    by: By = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Refuse a call or a plan."""
    _record(run, by, journal, as_json, lambda pool, who: pool.deny(run, request, reason, by=who))


def settle(
    run: options.RunId,
    request: RequestId,
    result: Annotated[str, typer.Argument(help="What the call came to.")] = options.SETTLED,
    by: By = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Say that a call in doubt did happen."""
    _record(run, by, journal, as_json, lambda pool, who: pool.settle(run, request, result, by=who))


def cancel(
    run: options.RunId,
    agent: Annotated[str | None, typer.Option(help="Cancel only this agent's work, or this task.")] = None,
    by: By = None,
    journal: options.Journal = None,
    as_json: options.AsJson = False,
) -> None:
    """Cancel a run, whichever process is driving it."""
    _record(run, by, journal, as_json, lambda pool, who: pool.cancel(run, agent, by=who))


def _record(
    run_id: str,
    by: str | None,
    journal: str | None,
    as_json: bool,
    decide: Callable[["AgentPool", str | None], Awaitable[None]],
) -> None:
    import asyncio

    from callboard.hosts.cli import journals, progress, showing, terminal

    async def record() -> None:
        async with journals.existing_pool(journal) as pool:
            await decide(pool, by or progress.user_name())
            result, board = await pool.get(run_id), (await showing.audit_of(pool, run_id)).board
            if as_json:
                terminal.show_json(result)
            waiting = (
                f" Still waiting: {', '.join(request.id for request in result.waiting)}." if result.waiting else ""
            )
            terminal.say(f"Recorded. Run {run_id} is {result.status}.{waiting}")
            if result.status == "queued" and not board.pooled and not board.driver:
                team = [] if board.start.launch else ["MODULE:TEAM"]
                terminal.say(f"To go on: {journals.command(pool, 'resume', *team, run_id)}")

    asyncio.run(record())
