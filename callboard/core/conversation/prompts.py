"""What a conversation opens with, and what the runtime says to its model between turns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from callboard.core.ports.content import content_uri
from callboard.core.tools.contract import ToolRegistry
from callboard.messages.tasks import Assignment
from callboard.text import as_text

AGENT = "You are {name}."
TODAY = "Today is {date:%A, %Y-%m-%d}."
FOLDER = "You work in the folder {folder}. Relative paths start there."
LEAD = (
    "You lead a team:\n{roster}\n"
    "Do small jobs yourself. Split large ones with task_create, telling each task all that it needs. "
    "Then call task_wait, and answer from the outputs."
)
TEAMMATE = "You are part of a team: {names}. Your reply is your task's output."
HANDOFFS = "You can hand this conversation over, with handoff, to:\n{roster}"
PLAN_FIRST = "You can only read until your plan is approved. Look first, then call plan_submit."
TYPED = "As your last step, give your result by calling final_answer."
PRESETS = {
    "explore": "Find what you are asked for and report it briefly, with where you found it. Change nothing.",
    "plan": "Study the matter and reply with a short plan, step by step. Change nothing.",
    "general": "Do the task and report the outcome briefly.",
}
SUMMARISE = (
    "Summarise this transcript for the agent who must carry on from it. Keep the user's requests, what was "
    "done and found (with exact names, paths and figures), and what remains. Reply with the summary only."
)

EFFECTS = "The latest calls that could change something. They have been made, so do not make them again:"
TEAM = "Your team and your open tasks:"
TRANSCRIPT = 'For all that the summary replaces, with every result, call read_resource(uri="{uri}").'

# Providers have no role for the runtime's own words, so these go in the user's and say whose they are.
NOTE = "[An automatic note, not from the user] {text}"
EMPTY = "Your reply was empty. Go on with the task, or give your answer."
TRUNCATED = "Your reply hit the output limit. Answer again, more briefly."
WRONG_TYPE = "Your answer does not fit the type that is wanted: {problem}\nCall final_answer in this form: {form}"
REPEATED = "You have made the same call three times or more and got the same result. Do something else, or answer."
EDITED = "[The person who approved this call changed its arguments to: {arguments}]\n"
EARLIER = "An earlier conversation follows."
TURNED_DOWN = "The user sent a message that was turned down, so you cannot see it: {feedback}"
SENT_BACK = "Your answer was sent back: {feedback}"
OUTPUTS = "The tasks that you started have ended. Write your final answer with their outputs.\n\n{report}"

LONGEST_INPUTS = 256 * 1024
"""Characters of its dependencies' outputs that a task's first message holds in all."""


class PromptBuilder:
    """Decides what a conversation starts with. Override any of the methods, as sync or async.

    The two prompts are built once and journaled. What they leave out of the task's instructions, notes, description
    and inputs is added to them. The tools are chosen again whenever the task is taken up, and must come out the same.
    """

    def build_system_prompt(self, task: Assignment, source_root: Path, work_dir: Path) -> str:
        """By default the instructions, then the notes and the tools' briefings."""
        return "\n\n".join([task.instructions or AGENT.format(name=task.assignee), *task.notes, *task.briefings])

    def build_user_message(self, task: Assignment) -> str:
        """By default the title and the description, then the outputs of the dependencies."""
        repeats_title = task.description.strip().startswith(task.title)
        parts = [task.description] if repeats_title else [task.title, task.description]
        parts += [_input(name, text) for name, text in shown_inputs(task.inputs).items()]
        return "\n\n".join(filter(None, parts)) or f"Task {task.id}"

    def customize_tools(self, task: Assignment, registry: ToolRegistry) -> ToolRegistry | None:
        """Change the registry, which is this task's own, or return another."""
        return registry


def complete_prompts(task: Assignment, system: str, user: str) -> tuple[str, str]:
    """A builder's two prompts, with whatever the task needs that neither of them holds."""

    def is_missing(text: str) -> bool:
        return text.strip() not in user and text.strip() not in system

    for_system = filter(is_missing, [task.instructions, *task.notes])
    description = [task.description] if task.description.strip() != task.title and is_missing(task.description) else []
    inputs = [_input(name, text) for name, text in shown_inputs(task.inputs).items() if is_missing(text)]
    return "\n\n".join(filter(None, [system, *for_system])), "\n\n".join(filter(None, [user, *description, *inputs]))


def shown_inputs(inputs: Mapping[str, Any]) -> dict[str, str]:
    """Each output whole if they fit together. Otherwise the longest are cut, and say where the rest is."""
    texts = {name: as_text(value) for name, value in inputs.items()}
    for name, length in cut_inputs(texts).items():
        start, uri = texts[name][:length], content_uri(texts[name].encode())
        way_on = f'read_resource(uri="{uri}", offset={len(start.encode())})'
        texts[name] = f"{start}\n[... {len(texts[name]):,} characters in all. To read on, call {way_on} ...]"
    return texts


def cut_inputs(inputs: Mapping[str, Any]) -> dict[str, int]:
    """The outputs that must be cut, and the length that is left of each."""
    lengths = sorted(((len(as_text(value)), name) for name, value in inputs.items()), reverse=True)
    room = LONGEST_INPUTS
    while lengths and lengths[-1][0] <= room // len(lengths):
        room -= lengths.pop()[0]
    return {name: room // len(lengths) for _, name in lengths}


def _input(name: str, text: str) -> str:
    return f"Output of task '{name}':\n{text}"
