"""Every word that the runtime itself says to a model, and the builder that puts prompts together."""

from pathlib import Path

from callboard.core.tools.contract import ToolRegistry
from callboard.core.values import as_text, clip
from callboard.messages.tasks import Assignment

AGENT = "You are {name}."
WITH_TOOLS = (
    "You act only through tool calls. Never describe a call or explain your steps: make the call. "
    "Never make up a value that a tool could tell you. When the work is done, answer, as briefly as the task allows."
)
LEAD = (
    "You lead a team:\n{roster}\n"
    "Do small jobs yourself. Split large ones with task_create, telling each task all that it needs. "
    "Then call task_wait, and answer from the outputs."
)
TEAMMATE = "You are part of a team: {names}. Your reply is your task's output."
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

EMPTY = "Your reply was empty."
NO_TOOL = "There is no tool '{tool}', so nothing ran."
TOOLS = "The only tools are {tools}."
# Many open models call tools in these tags and forget them in mid-conversation. Vaguer words do not bring them back.
CALL_AS_TEXT = (
    "That was only text, so nothing ran. "
    "Call {tool} now, inside <tool_call></tool_call> tags if that is your format for calls."
)
CALLED_ALREADY = "Do not make that call again: its result is above."
GO_ON = "If you have all that you need, {answer}{task}"
IN_WORDS, AS_TYPED = "answer in plain words", "call final_answer"
CUT_OFF = "Your reply hit the output limit. Answer again, more briefly."
CUT_OFF_CALL = "Not run: your reply hit the output limit. Make the call again with less in it."
# The journal holds these words, and a held-back call is known by them, so they cannot change.
TOO_EARLY = "Not done: you made this call before you saw the results of the others. Make it again from those."
NOT_MADE = (
    "Nothing came of {calls}, which you called before you had read the files. "
    "If the task needs that change, call the tool now. Otherwise give your answer again."
)
WRONG_TYPE = "Rewrite your answer as JSON of this form, and nothing else: {form}\nWhat was wrong: {problem}"
REPEATED = "You have made the same call three times or more and got the same result. Do something else, or answer."
SENT_BACK = "Your answer was sent back: {feedback}"
OUTPUTS = "The tasks that you started have ended. Write your final answer with their outputs.\n\n{report}"
REVIEW_PLAN = "I need your approval. Call plan_review with request_id {request}. My plan:\n{plan}"

LONGEST_GUIDE = 16 * 1024
LONGEST_INPUTS = 256 * 1024


class PromptBuilder:
    """Decides what a conversation starts with. Override any of the methods, as sync or async.

    The two prompts are built once and journaled. The tools are chosen again whenever the task is taken
    up, and must come out the same.
    """

    def build_system_prompt(self, task: Assignment, source_root: Path, work_dir: Path) -> str:
        parts = [task.instructions or AGENT.format(name=task.assignee), *task.notes, *task.briefings]
        for root in dict.fromkeys([source_root, work_dir]):
            guide = root / "AGENTS.md"
            if guide.is_file() and guide.resolve().is_relative_to(root):
                with guide.open(encoding="utf-8-sig", errors="replace") as file:
                    parts.append(f"The workspace's AGENTS.md says:\n{file.read(LONGEST_GUIDE)}")
        return "\n\n".join(parts)

    def build_user_message(self, task: Assignment) -> str:
        repeats_title = task.description.strip().startswith(task.title)
        parts = [task.description] if repeats_title else [task.title, task.description]
        each = max(200, LONGEST_INPUTS // max(1, len(task.inputs)))
        parts += [f"Output of task '{name}':\n{clip(as_text(value), each)}" for name, value in task.inputs.items()]
        return "\n\n".join(filter(None, parts)) or f"Task {task.id}"

    def customize_tools(self, task: Assignment, registry: ToolRegistry) -> ToolRegistry | None:
        """Change the registry, which is this task's own, or return another."""
        return registry
