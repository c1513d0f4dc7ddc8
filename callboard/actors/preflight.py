"""Whether today's code can carry out an order, checked before anything is written."""

import secrets

from callboard.actors.cast import Cast, Toolset, require_prices
from callboard.actors.open_run import OpenRun
from callboard.actors.runtime import Runtime
from callboard.core.board import runs, schedule, tasks
from callboard.core.board.runs import Order
from callboard.core.board.state import ENDED, Board, Decide, Events
from callboard.core.tools import recovery
from callboard.errors import RunConflict


async def decision(runtime: Runtime, run: OpenRun, order: Order, driver: str | None) -> Decide:
    """The decision that carries out an order: in this process if it is the `driver`, or else in a pool."""
    replaced: dict[str, Toolset] = {}
    gone: dict[str, bool] = {}
    if run.board.seq:
        runs.check_same(run.board, order)
    elif order.plan:
        tasks.check_plan(run.board, order.agents, order.plan)
    if executes := driver or order.accept_changes:
        _check_prices(runtime.cast, run.board, order)
        await runtime.equip()
    if run.board.seq:
        replaced = await _check_code(runtime, run.board, order) if executes else {}
        gone = await runtime.presence.gone(schedule.holders(run.board))

    def decide(board: Board) -> Events:
        if not board.seq:
            yield from runs.begin(board, order, driver, secrets.token_hex(12))
            return
        yield from runs.carry_on(board, order, driver, gone)
        for task_id, toolset in replaced.items():
            yield from tasks.choose_tools(board, task_id, toolset.fingerprint, toolset.definitions)

    return decide


def _check_prices(cast: Cast, board: Board, order: Order) -> None:
    """A money budget needs a price for every model that could spend it."""
    limits = (board.meter.limits if board.seq else order.team_limits) | order.limits
    paying = [role for role in cast.every_role if limits.get("usd") is not None or role.limits.get("usd") is not None]
    for task in order.plan or ():
        if task.budget and task.budget.usd is not None:
            paying += [role for role in cast.roles.values() if task.assignee in (None, role.name)]
    require_prices(below for role in set(paying) for below in role.walk())


async def _check_code(runtime: Runtime, board: Board, order: Order) -> dict[str, Toolset]:
    """Today's tools for each conversation whose own have changed, if the order accepts that."""
    cast = runtime.cast
    if gone := [name for name in board.start.agents if name not in cast.roles]:
        raise RunConflict(f"Run '{board.run_id}' needs the agents {', '.join(gone)}, which this team lacks.")
    replaced: dict[str, Toolset] = {}
    differences: dict[str, None] = {}
    unfinished = [task for task in board.tasks.values() if task.status not in ENDED]
    for task in (*unfinished, *runs.to_reopen(board, order)):
        if task.tools:
            part = await cast.part_for(board, task, runtime.sourced)
            present = {name: tool.definition for name, tool in part.tools.items()}
            changes = recovery.changes(board.toolsets[task.tools], present)
            differences |= dict.fromkeys(f"for '{task.agent}', {change}" for change in changes)
            offered = tuple(tool.definition for tool in part.offered.values())
            if order.accept_changes and (toolset := cast.toolset(offered)).fingerprint != task.tools:
                replaced[task.id] = toolset
    if differences and not order.accept_changes:
        raise RunConflict(
            f"The code has changed since run '{board.run_id}' began: {'; '.join(differences)}. {recovery.WAY_ON}"
        )
    return replaced
