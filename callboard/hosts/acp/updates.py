"""A run's events as ACP session updates, and its requests as questions."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acp import schema

from callboard import AgentEvent, Request
from callboard.api.audit import GOAL
from callboard.hosts.cli.lines import call_text, request_text, rules_text
from callboard.text import as_text

KINDS = {
    **dict.fromkeys(("read", "read_resource", "git_status", "git_diff", "git_log"), "read"),
    **dict.fromkeys(("ls", "find", "grep"), "search"),
    **dict.fromkeys(("edit", "write"), "edit"),
    **dict.fromkeys(("bash", "git_commit"), "execute"),
    "web_fetch": "fetch",
    "plan_submit": "think",
}
OPTIONS = {
    "approval": [("approve", "Allow", "allow_once"), ("deny", "Deny", "reject_once")],
    "plan": [("approve", "Approve the plan", "allow_once"), ("deny", "Reject it", "reject_once")],
    "in_doubt": [
        ("approve", "Run it again", "allow_once"),
        ("deny", "Do not run it again", "reject_once"),
        ("settle", "It did happen", "reject_once"),
    ],
}
PLAN_STATUS = {"task_started": "in_progress", "task_released": "pending", "task_reopened": "pending"}


class Updates:
    """The lead speaks to the person. Everyone's calls are shown, and the task board is the plan."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._said = self._thought = ""
        self._gap = ""
        self._tasks: dict[str, schema.PlanEntry] = {}
        self.has_new_plan = False
        self._diffs: dict[str, list[Any]] = {}

    def of(self, event: AgentEvent, history: bool = False) -> Iterator[Any]:
        if event.task_id == GOAL:
            yield from self._words(event)
        match event.type:
            case "run_started" | "run_continued":
                self._gap, said = "", event.goal if event.type == "run_started" else event.message
                if history and said:
                    yield schema.UserMessageChunk(session_update="user_message_chunk", content=_text(said))
            case "model_replied":
                for call in event.message.tool_calls:
                    fields = self._call(call.name, call.arguments, "" if event.task_id == GOAL else event.agent)
                    self._diffs[call.id] = fields["content"]
                    yield schema.ToolCallStart(session_update="tool_call", tool_call_id=call.id, **fields)
            case "tool_call_started":
                yield _progress(event.call_id, status="in_progress")
            case "tool_call_finished":
                diffs, done = self._diffs.pop(event.call_id, []), event.status == "completed"
                content = [*(diffs if done else []), _block(event.text)]
                yield _progress(event.call_id, status="completed" if done else "failed", content=content)
            case "task_created" if event.kind == "task":
                self._tasks[event.task_id] = schema.PlanEntry(
                    content=event.task.title, priority="medium", status="pending"
                )
                self.has_new_plan = True
            case "task_started" | "task_released" | "task_reopened" if event.task_id in self._tasks:
                self._change(event.task_id, status=PLAN_STATUS[event.type])
            case "task_completed" if event.task_id in self._tasks:
                self._change(event.task_id, status="completed")
            case "task_failed" | "task_cancelled" | "task_skipped" if event.task_id in self._tasks:
                # A plan has no status for these.
                title = f"{self._tasks[event.task_id].content} ({event.type[5:]})"
                self._change(event.task_id, status="completed", content=title)

    def say(self, text: str) -> schema.AgentMessageChunk:
        gap, self._gap = self._gap, ""
        return schema.AgentMessageChunk(session_update="agent_message_chunk", content=_text(gap + text))

    def question(self, request: Request) -> dict[str, Any]:
        """The arguments of `session/request_permission`. It shows all that would run."""
        fields = self._call(request.tool, request.arguments, "" if request.task_id == GOAL else request.agent)
        fields["content"].append(_block(request_text(request).plain))
        offered = [*OPTIONS[request.kind]]
        offered[1:1] = [("always", f"Always allow {rules_text(request)}", "allow_always")] * bool(request.rules)
        options = [dict(zip(("option_id", "name", "kind"), each, strict=True)) for each in offered]
        return {
            "tool_call": schema.ToolCallUpdate(tool_call_id=request.call_id, **fields),
            "options": [schema.PermissionOption.model_validate(option) for option in options],
        }

    def _words(self, event: AgentEvent) -> Iterator[Any]:
        match event.type:
            case "model_call_started":
                self._said = self._thought = ""
            case "text_delta":
                self._said += event.text
                yield self.say(event.text)
            case "thinking_delta":
                self._thought += event.text
                yield _thought(event.text)
            case "delta_reset" if self._said:
                yield self.say("\n\n*(That reply broke off.)*\n\n")
            case "model_replied":
                if event.message.thinking and not self._thought:
                    yield _thought(event.message.thinking)
                if rest := event.message.text.removeprefix(self._said):
                    yield self.say(rest if event.message.text.startswith(self._said) else f"\n\n{rest}")
                self._gap = "\n\n" if event.message.text else self._gap
            case "answer_given":
                yield self.say(as_text(event.output))

    def _call(self, tool: str, arguments: dict[str, Any], agent: str) -> dict[str, Any]:
        title = call_text(tool, arguments)
        fields: dict[str, Any] = {"kind": KINDS.get(tool, "other"), "status": "pending", "content": []}
        if tool in KINDS and isinstance(arguments.get("path"), str):
            path = str(self._folder / arguments["path"])
            fields["locations"] = [schema.ToolCallLocation(path=path)]
            old, new = arguments.get("old"), arguments.get("new", arguments.get("content"))
            if KINDS[tool] == "edit" and isinstance(new, str) and isinstance(old, str | None):
                fields["content"] = [schema.FileEditToolCallContent(type="diff", path=path, old_text=old, new_text=new)]
        return fields | {"title": f"{agent}: {title}" if agent else title, "raw_input": arguments}

    def _change(self, task_id: str, **changes: str) -> None:
        self._tasks[task_id] = self._tasks[task_id].model_copy(update=changes)
        self.has_new_plan = True

    def plan(self) -> schema.AgentPlanUpdate:
        """The protocol can send a plan only whole, so the session decides when."""
        self.has_new_plan = False
        return schema.AgentPlanUpdate(session_update="plan", entries=list(self._tasks.values()))

    @property
    def plan_size(self) -> int:
        return len(self._tasks)


def prompt_text(blocks: list[Any]) -> str:
    """What the person typed, with the files that the editor attached."""
    parts = []
    for block in blocks:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "resource_link":
            parts.append(f"[{block.name}]({block.uri})")
        elif block.type == "resource" and hasattr(block.resource, "text"):
            parts.append(f"{block.resource.uri}:\n{_fenced(block.resource.text)}")
        else:
            parts.append(f"(The person attached something that you cannot be shown: {block.type}.)")
    return "\n".join(parts)


def _progress(call_id: str, **fields: Any) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=call_id, **fields)


def _thought(text: str) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=_text(text))


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def _block(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(type="content", content=_text(_fenced(text)))


def _fenced(text: str) -> str:
    """Editors render Markdown, in which a tool's text could hide a part of itself."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
    return f"{fence}\n{text}\n{fence}"
