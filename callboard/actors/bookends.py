"""How a task's conversation opens and how it closes."""

from collections.abc import Mapping, Sequence

from callboard.actors import hooks
from callboard.actors.cast import require_prices, settled
from callboard.actors.commands import Proceed
from callboard.actors.lease import Lease
from callboard.core.board import tasks
from callboard.core.board.state import ENDED, Board, Events
from callboard.core.conversation import guesses, prompts
from callboard.core.conversation import output as answers
from callboard.core.ports.hooks import REJECTIONS, TaskCompleted, TaskCreated, TeammateIdle
from callboard.core.tools import board_tools, recovery
from callboard.core.tools.contract import Tool, ToolSource
from callboard.core.tools.results import fit
from callboard.core.values import plain
from callboard.errors import ConfigurationError, Refusal, RunConflict
from callboard.messages import events as ev
from callboard.messages.tasks import Wait


async def open_task(lease: Lease, sourced: Mapping[ToolSource, Sequence[Tool]], read_from: int) -> bool:
    """Fold the conversation so far, or start one. False if the task was let go instead."""
    if lease.epoch > 1:
        await lease.recall(read_from)
    cast, board, task = lease.cast, lease.board, lease.task
    try:
        part = lease.part = await cast.part_for(board, task, sourced)
        present = {name: tool.definition for name, tool in part.tools.items()}
        if task.tools and (changes := recovery.changes(board.toolsets[task.tools], present)):
            raise RunConflict("; ".join(changes))
    except RunConflict as difference:
        await lease.fail("code_changed", f"This worker's code differs: {difference}. {recovery.WAY_ON}")
        return False
    try:
        require_prices([part.role] if any(meter.limits.get("usd") is not None for meter in task.meters) else [])
    except ConfigurationError as error:
        await lease.fail("no_price", str(error))
        return False

    if task.tools:
        # The model is offered what it was offered before, byte for byte.
        toolset = lease.toolset = cast.toolset(board.toolsets[task.tools])
        for name in present.keys() - {definition.name for definition in toolset.definitions} - {*part.barred}:
            del part.tools[name]
        return True
    offered = part.offered
    toolset = lease.toolset = cast.toolset(tuple(tool.definition for tool in offered.values()))
    # A lead's tasks met the hooks when it asked for them.
    if (task.creator is None or task.parent) and (feedback := await hooks.consult(lease, TaskCreated)):
        await lease.fail("hook_rejected", feedback)
        return False
    told = {"notes": tuple(cast.notes(board, task, part)), "briefings": await _briefings(lease, offered)}
    assignment, builder = part.assignment.model_copy(update=told), part.role.builder
    system = await settled(builder.build_system_prompt(assignment, *cast.roots(part)))
    user = await settled(builder.build_user_message(assignment))
    if not isinstance(system, str) or not isinstance(user, str):
        raise TypeError(f"{type(builder).__name__} must build its prompts as text")
    lease.tell(lambda board: tasks.choose_tools(board, lease.task_id, toolset.fingerprint, toolset.definitions))
    lease.say("system", system, "\n\n".join(assignment.briefings))
    lease.say("task", user)
    return True


async def _briefings(lease: Lease, tools: Mapping[str, Tool]) -> tuple[str, ...]:
    """The built-in tools of one workspace would all say the same, so one speaks for them: `read`, if it is there."""
    said: dict[object, str] = {}
    speakers = [name for name, tool in tools.items() if type(tool).briefing is not Tool.briefing]
    for name in sorted(speakers, key=lambda name: name != "read"):
        tool = tools[name]
        if not said.get(subject := tool.root if tool.built_in else name):
            said[subject] = await tool.briefing(lease.context(tool))
    return tuple(filter(None, said.values()))


async def close_task(lease: Lease) -> Proceed | None:
    """Accept the agent's answer or send it back. None means that the task was let go."""
    conversation, task, part = lease.conversation, lease.task, lease.part
    answer = conversation.answer
    assert answer is not None
    if task.inbox:
        conversation.answer = None
        return Proceed()
    if task.unreported:
        return await _gather(lease)

    kind = part.role.output
    try:
        output = answers.output_of(conversation, kind, part.offered)
    except Refusal as problem:
        if conversation.corrections < answers.CORRECTIONS:
            # A model that slips again is copying its own slip, and stops once it no longer sees it.
            lease.say("correction", str(problem), afresh=answers.is_stuck(conversation, kind, part.offered))
            return Proceed()
        await lease.fail("invalid_output", str(problem))
        return None
    if owed := [call for call in conversation.owed if call.name in part.offered]:
        lease.say("feedback", guesses.reminder(owed))
        return Proceed()

    if lease.cast.hooks:
        feedback = await hooks.consult(lease, TaskCompleted, output=kind.load(output) if kind else output)
        if feedback and conversation.rejections > REJECTIONS:
            message = f"A hook rejected the answer {conversation.rejections} times. The last: {feedback}"
            await lease.fail("hook_rejected", message)
            return None
        if not feedback and conversation.rejections < REJECTIONS and tasks.goes_idle(lease.board, lease.task):
            feedback = await hooks.consult(lease, TeammateIdle)
        if feedback:
            lease.say("feedback", prompts.SENT_BACK.format(feedback=feedback))
            return Proceed()
    if await lease.commit(lambda board: tasks.complete(board, lease.task, plain(output))):
        return None
    return Proceed()


async def _gather(lease: Lease) -> Proceed | None:
    """An answer is premature while tasks that the agent started are unheard of."""
    names = tuple(lease.task.unreported)
    if all(lease.board.tasks[name].status in ENDED for name in names):
        report = await fit(lease.cast.redactor.text(board_tools.report(lease.board, names)), lease.content)
        lease.say("outputs", prompts.OUTPUTS.format(report=report))
        lease.note(ev.OutputsDelivered(task_id=lease.task_id, tasks=names))
        return Proceed()

    def park(board: Board) -> Events:
        yield ev.TaskWaiting(task_id=lease.task_id, waits=(Wait(tasks=names, mail=True),))

    await lease.commit(park)
    return None
