"""The order in which calls that were asked for together take the path."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import groupby

from callboard.actors.task.messages import CallTools
from callboard.actors.task.tool_call import Blocker, Call, CallPath
from callboard.core.board.budget import Exceeded
from callboard.core.board.state import CallState
from callboard.core.tools.board_tools import BoardTool
from callboard.core.tools.contract import Tool
from callboard.messages.events import StoredEvent
from callboard.messages.tasks import Wait

MOST_AT_ONCE = 64


async def run_batch(path: CallPath, order: CallTools) -> tuple[list[StoredEvent], list[Wait | Exceeded]]:
    """Returns the calls' events, and what holds up those that have no result.

    Neighbours that may overlap run together. Any other call waits until all before it have their results.
    """
    events: list[StoredEvent] = []
    blockers: list[Wait | Exceeded] = []

    async def take_turns(states: list[CallState], go: Callable[[Call], Awaitable[Blocker]] = Call.advance) -> None:
        while states:
            if blocker := await go(Call(path, order, states.pop(), events)):
                blockers.append(blocker)

    for lane, group in groupby(order.calls, key=lambda state: _lane(order.tools.get(state.call.name), state)):
        states = list(group)[::-1]
        if blockers:
            # A person should see all the questions of one batch together.
            if all(isinstance(each, Wait) for each in blockers) and any(
                isinstance(each, Wait) and each.request for each in blockers
            ):
                await take_turns([state for state in states if not (state.result or state.wait)], Call.ask_early)
        elif lane in ("read", "parallel") and len(states) > 1:
            async with asyncio.TaskGroup() as together:
                for _ in range(min(len(states), MOST_AT_ONCE)):
                    together.create_task(take_turns(states))
        else:
            await take_turns(states)
    return events, blockers


def _lane(tool: Tool | None, state: CallState) -> str:
    """Board tools go one by one, but one that waits lets the next begin. A call that goes alone has its own lane."""
    if isinstance(tool, BoardTool):
        return "board"
    if tool is None or tool.definition.effects.read_only:
        return "read"
    return "parallel" if tool.definition.parallel else state.call.id
