"""What callers hand in, checked and redacted as the journal will hold it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from callboard.core.board import mail
from callboard.core.redaction import Redactor
from callboard.core.values import clean_text, plain
from callboard.core.workflow.spec import Workflow, WorkflowCall
from callboard.errors import ConfigurationError, Refusal
from callboard.kinds import check_kinds
from callboard.messages.chat import ChatMessage, Image
from callboard.messages.tasks import Budget, Task

LONGEST_INPUT = 16 * 1024 * 1024


Goal = str | WorkflowCall[Any] | None


class RunOptions(TypedDict, total=False):
    tasks: Sequence[Task] | None
    """A plan, in place of a goal or beside one."""
    id: str | None
    """An id that exists continues that run, or gives its result if it has ended."""
    budget: Budget | None
    metadata: Mapping[str, Any] | None
    """JSON that is stored with the run. Tools, hooks and prompt builders see it; models do not."""
    message: str | None
    """A follow-up to the run `id`."""
    key: str | None
    """A follow-up whose key was used before gives the first one's result."""
    retry_failed: bool
    accept_changes: bool
    """Go on with today's tools and hooks although they differ from those that the run began with."""
    replace_policy: bool
    """Go on under this team's policy alone. Otherwise a call must also pass each policy that the run had before."""
    patience: float
    """Seconds for which a timer is sat out. A longer one stops the run as waiting."""
    priority: int
    """For a submitted run: higher starts first."""
    concurrency_key: str | None
    """Submitted runs with the same key go one at a time."""
    deps: Any
    """For this run's tools in this process, in place of the team's. They are never stored."""
    attachments: Sequence[Path | Image]
    """Pictures and documents that come with the goal or the message."""
    history: Sequence[ChatMessage]
    """An earlier conversation that a new run goes on from."""
    memory_scope: str | None
    """All runs of one scope share their `team_memory`."""
    supersede: bool
    """A follow-up first withdraws the run's open approvals and questions."""
    by: str | None
    """The name under which they are withdrawn."""


def check_options(goal: Goal, options: RunOptions) -> None:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        known = ", ".join(RunOptions.__annotations__)
        raise ConfigurationError(f"A run takes no '{min(unknown)}'. Its keywords: {known}.")
    check_kinds("A run", options, budget=Budget)
    run_id, plan, message = options.get("id"), options.get("tasks"), options.get("message")
    if isinstance(goal, Workflow):
        raise ConfigurationError(f"Call the workflow to give it its arguments, as in team.run({goal.name}(...)).")
    if isinstance(goal, WorkflowCall) and (plan or message or options.get("history") or options.get("attachments")):
        raise ConfigurationError("A workflow takes only its own arguments: no tasks, message, history or attachments.")
    if (options.get("attachments") or options.get("history")) and goal is None and message is None:
        raise ConfigurationError("Attachments and a history need a goal or a message to go with.")
    for text in (None if isinstance(goal, WorkflowCall) else goal, message):
        if text is not None and not (isinstance(text, str) and text.strip() and len(text) <= LONGEST_INPUT):
            raise ConfigurationError(f"A goal or message is text of 1 to {LONGEST_INPUT:,} characters.")
    if goal is None and not plan and (run_id is None or plan is not None):
        raise ConfigurationError("A run needs a goal or at least one task, or the id of a run to continue.")
    if message is not None and run_id is None:
        raise ConfigurationError("A follow-up message needs the id of its run.")
    if not abs(options.get("priority") or 0) < 2**31:
        raise ConfigurationError("A run's priority lies between -2**31 and 2**31.")
    check_texts(key=options.get("key"))
    check_texts(200, concurrency_key=options.get("concurrency_key"), memory_scope=options.get("memory_scope"))


def check_texts(longest: int = 10_000, **given: object) -> None:
    """Keys and names, which may be left out. They are compared as they are, so none is converted or cleaned."""
    for name, value in given.items():
        if value is not None and not (isinstance(value, str) and len(value) <= longest and clean_text(value) == value):
            raise ConfigurationError(f"{name} is text of up to {longest:,} characters; got {value!r:.100}.")


def check_id(run_id: str) -> str:
    if not isinstance(run_id, str) or not 0 < len(run_id) <= 200 or not run_id.isprintable():
        raise ConfigurationError(f"A run's id is 1 to 200 printable characters; got {run_id!r:.250}.")
    return run_id


def take_mail(text: str) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > mail.LONGEST:
        raise Refusal(f"Mail is text of 1 to {mail.LONGEST:,} characters. Put a long text in a file and send its path.")
    return clean_text(text)


def take_json(value: Any, what: str, redactor: Redactor) -> Any:
    try:
        return redactor.text(value) if isinstance(value, str) else redactor.value(plain(value))
    except ValueError as error:
        raise ConfigurationError(f"{what} must be JSON: {error}.") from None


def take_plan(tasks: Iterable[Task], redactor: Redactor) -> list[Task]:
    plan = list(tasks)
    if not all(isinstance(task, Task) for task in plan):
        raise ConfigurationError('tasks is a list of tasks, like [Task(title="...")].')
    return [Task(**take_json(task.model_dump(exclude_defaults=True), "A task", redactor)) for task in plan]
