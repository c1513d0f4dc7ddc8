"""The two messages that a conversation opens with."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from callboard.actors.task.setup import TaskSetup, resolved
from callboard.core.conversation import prompts, small_models
from callboard.core.conversation.state import Conversation
from callboard.core.ports.content import ContentStore
from callboard.core.tools.board_tools import BoardTool
from callboard.core.tools.contract import Tool
from callboard.messages import events as ev
from callboard.messages.chat import Image
from callboard.text import as_text
from callboard.toolkit.guides import read_guides

LONGEST_OPENING = 600
"""Seconds that a prompt builder gets."""


async def opening_messages(
    setup: TaskSetup, content: ContentStore, briefings: Sequence[str] | None = None
) -> list[ev.MessageAdded]:
    """A replay gives the recorded `briefings`, since they describe the world as it was."""
    builder, redact = setup.agent.builder, setup.team.redactor.text
    briefings = tuple(map(redact, await _briefings(setup, content) if briefings is None else briefings))
    assignment = setup.assignment.model_copy(update={"notes": tuple(_notes(setup)), "briefings": briefings})
    for name in prompts.cut_inputs(assignment.inputs):
        await content.put(as_text(assignment.inputs[name]).encode())
    system = await resolved(builder.build_system_prompt(assignment, *setup.roots))
    user = await resolved(builder.build_user_message(assignment))
    if not isinstance(system, str) or not isinstance(user, str):
        raise TypeError(f"{type(builder).__name__} must build its prompts as text")
    system, user = prompts.complete_prompts(assignment, system, user)
    given: dict[str, Any] = {"attachments": setup.view.created.attachments, "history": setup.view.created.history}
    return [
        ev.MessageAdded(task_id=setup.view.id, source="system", text=redact(system), briefings=briefings),
        ev.MessageAdded(task_id=setup.view.id, source="task", text=redact(user), **given),
    ]


async def current_prompt(setup: TaskSetup, content: ContentStore, briefings: Sequence[str]) -> ev.MessageAdded:
    """The system prompt by today's code. Of what it was told of the world only the date is renewed, which keeps a
    provider's cache of the conversation for as long as nothing else has changed."""
    today = prompts.TODAY.format(date=date.today())
    renewed = [today if text.startswith(prompts.TODAY.partition("{")[0]) else text for text in briefings]
    return (await opening_messages(setup, content, renewed))[0]


async def take_in(conversation: Conversation, event: ev.StoredEvent, content: ContentStore) -> None:
    """Fold an event. The pictures that came with a message are in the content store."""
    attached = [each for each in event.attachments if each.media_type] if event.type == "message_added" else ()
    conversation.fold(
        event, [Image(data=await content.get(each.uri), media_type=each.media_type or "") for each in attached]
    )


def _notes(setup: TaskSetup) -> list[str]:
    """What the system prompt says about an agent's place in its team, and about its tools."""
    tools = set(setup.offered)
    notes = list(small_models.NOTES) if setup.is_small_model and tools - {"final_answer"} else []
    if "task_create" in tools:
        others = [agent for agent in setup.team.members.values() if agent.name != setup.agent.name]
        roster = "\n".join(f"- {agent.name}: {agent.description}" for agent in others)
        notes.append(prompts.LEAD.format(roster=roster or "(spawn teammates as you need them)"))
    elif "mail_send" in tools:
        notes.append(prompts.TEAMMATE.format(names=", ".join(setup.view.members[:50])))
    if "handoff" in tools and setup.agent.handoffs:
        roster = "\n".join(f"- {name}: {setup.team.members[name].description}" for name in setup.agent.handoffs)
        notes.append(prompts.HANDOFFS.format(roster=roster))
    notes += [prompts.PLAN_FIRST] * ("plan_submit" in tools)
    return notes + [prompts.TYPED] * ("final_answer" in tools)


async def _briefings(setup: TaskSetup, content: ContentStore) -> list[str]:
    """The date, and for an agent that has a workspace the folder, what its tools say of it, and its AGENTS.md."""
    team, tools = setup.team, [setup.tools[name] for name in setup.offered]
    acts = any(not isinstance(tool, BoardTool) for tool in tools)
    has_workspace = bool(team.work_dir or team.source_root or any(tool.root for tool in tools))
    said = [prompts.TODAY.format(date=date.today())] if acts else []
    if has_workspace and acts:
        said.append(prompts.FOLDER.format(folder=setup.roots[1]))
    for tool in tools:
        if type(tool).briefing is not Tool.briefing:
            said.append(await tool.briefing(setup.context(tool, content=content)))
    if has_workspace:
        said += await read_guides(setup.roots, setup.access_from(setup.roots[1], "read"), team.redactor)
    return [text for text in dict.fromkeys(said) if text]
