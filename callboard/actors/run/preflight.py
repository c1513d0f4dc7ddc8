"""Whether today's code can carry out a request, checked before anything is written."""

import secrets
from typing import NamedTuple

from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.runtime import Runtime
from callboard.actors.task.setup import Toolset, set_up
from callboard.actors.team_spec import TeamSpec
from callboard.core.board import runs, schedule, tasks
from callboard.core.board.runs import RunRequest
from callboard.core.board.state import ENDED, Board, Decide, Events
from callboard.core.board.views import TaskView, view_of
from callboard.core.tools import changes
from callboard.errors import RunConflict
from callboard.messages.tasks import Limits


class _Standing(NamedTuple):
    """Of a run that exists."""

    agents: tuple[str, ...]
    workflow: str | None
    limits: Limits
    holders: set[str]
    to_go_on: list[TaskView]
    """The tasks that have been given their tools and will run again."""


async def decision(runtime: Runtime, run: RunJournal, request: RunRequest, driver: str | None) -> Decide[None]:
    """The decision that carries out a request: in this process if it is the `driver`, or else in a pool."""
    standing = await run.read(lambda board: _standing(board, request)) if run.feed.seq else None
    if not standing and request.plan:
        tasks.check_plan(Board(run.id), request.agents, request.plan)
    if standing and standing.workflow and standing.workflow not in runtime.team.workflows:
        raise RunConflict(f"Run '{run.id}' needs the workflow '{standing.workflow}', which this team lacks.")
    replaced: dict[str, Toolset] = {}
    if driver or request.accept_changes:
        _check_prices(runtime.team, standing.limits if standing else request.team_limits, request)
        await runtime.equip()
        if standing:
            replaced = await _check_code(runtime, run.id, standing, request.accept_changes)
            await runtime.observers.collect([run.id])
    runtime.team.check_rules(runtime.services.sourced)
    gone = await runtime.gone(standing.holders) if standing else {}

    def decide(board: Board) -> Events:
        board.contents += request.contents
        if not board.seq:
            yield from runs.begin(board, request, driver, secrets.token_hex(12))
            return
        yield from runs.carry_on(board, request, driver, gone)
        for task_id, toolset in replaced.items():
            yield from tasks.choose_tools(board, task_id, toolset.fingerprint, toolset.definitions)

    return decide


def _standing(board: Board, request: RunRequest) -> _Standing:
    runs.check_same(board, request)
    unfinished = [task for task in board.tasks.values() if task.status not in ENDED]
    rules = runs.restrictions_after(board, request)
    views = [
        view_of(board, task)._replace(restrictions=rules)
        for task in (*unfinished, *runs.to_reopen(board, request))
        if task.tools and not task.is_workflow
    ]
    return _Standing(board.start.agents, board.start.workflow, board.meter.limits, schedule.holders(board), views)


def _check_prices(team: TeamSpec, limits: Limits, request: RunRequest) -> None:
    """A money budget needs a price for every model that could spend it."""
    account = request.account or request.team_account
    is_run_limited = any(
        each.get("usd") is not None for each in (limits | request.limits, account.limits if account else {})
    )
    paying = [agent for agent in team.agents.values() if is_run_limited or agent.limits.get("usd") is not None]
    for task in request.plan or ():
        if task.budget and task.budget.usd is not None:
            paying += [agent for agent in team.members.values() if task.assignee in (None, agent.name)]
    for agent in {below for above in paying for _, below in above.walk()}:
        agent.require_price()


async def _check_code(runtime: Runtime, run_id: str, standing: _Standing, accept: bool) -> dict[str, Toolset]:
    """Today's tools for each task whose own have changed, if the request accepts that."""
    if gone := [name for name in standing.agents if name not in runtime.team.members]:
        raise RunConflict(f"Run '{run_id}' needs the agents {', '.join(gone)}, which this team lacks.")
    replaced: dict[str, Toolset] = {}
    differences: dict[str, None] = {}
    for view in standing.to_go_on:
        setup = await set_up(runtime.team, view._replace(tools=None), runtime.services.sourced)
        found = changes.changes(view.tools or (), setup.definitions)
        differences |= dict.fromkeys(f"for '{view.agent}', {change}" for change in found)
        if accept and setup.toolset.definitions != view.tools:
            replaced[view.id] = setup.toolset
    if differences and not accept:
        raise RunConflict(
            f"The code has changed since run '{run_id}' began: {'; '.join(differences)}. {changes.WAY_ON}"
        )
    return replaced
