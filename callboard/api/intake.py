"""From a caller's keywords to a `RunRequest`. What the caller says passes the redaction and the hooks on the way."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from callboard.actors.process.run_journal import RunJournal
from callboard.actors.task import hooks
from callboard.actors.team_spec import TeamSpec
from callboard.api import inputs
from callboard.api.inputs import Goal, RunOptions
from callboard.core.board.runs import RunRequest
from callboard.core.conversation.history import take_history
from callboard.core.values import duplicate
from callboard.core.workflow.spec import WorkflowCall
from callboard.errors import ConfigurationError, MessageRejected
from callboard.messages.chat import Attachment
from callboard.messages.tasks import account_of, limits_of


def request_for(team: TeamSpec, goal: Goal, options: RunOptions, **of_team: Any) -> RunRequest:
    inputs.check_options(goal, options)
    plan, message, metadata = options.get("tasks"), options.get("message"), options.get("metadata")
    if (run_id := options.get("id")) is not None:
        inputs.check_id(run_id)
    call, text = (goal, None) if isinstance(goal, WorkflowCall) else (None, goal)
    redactor = team.redactor
    if call and call.workflow.name not in team.workflows:
        name = call.workflow.name
        raise ConfigurationError(f"The workflow '{name}' is not in the team. Add it: AgentTeam(workflows=[{name}]).")
    if (text or plan or message) and not team.members:
        raise ConfigurationError(f"Team '{team.name}' has no agents, so it can only run its workflows.")
    if call and redactor.value(call.arguments) != call.arguments:
        raise ConfigurationError("A workflow's arguments are stored, so they may hold no secret. Pass it in `deps`.")
    return RunRequest(
        team=team.name,
        agents=tuple(team.members),
        restrictions=team.restrictions,
        secrets=redactor.fingerprints,
        goal=text and redactor.text(text),
        plan=inputs.take_plan(plan, redactor) if plan else None,
        workflow=call.workflow.name if call else None,
        arguments=call.arguments if call else {},
        metadata=None if metadata is None else inputs.take_json(dict(metadata), "metadata", redactor),
        limits=limits_of(options.get("budget")),
        account=account_of(options.get("budget")),
        memory_scope=options.get("memory_scope"),
        priority=options.get("priority") or 0,
        concurrency_key=options.get("concurrency_key"),
        message=message and redactor.text(message),
        key=options.get("key"),
        history=tuple(redactor.value(take_history(options.get("history") or ()))),
        screened_by=team.gating_hooks,
        supersede=bool(options.get("supersede")),
        by=redactor.text(options.get("by") or "the user"),
        resume=(goal is None and plan is None) or bool(options.get("retry_failed")),
        retry_failed=bool(options.get("retry_failed")),
        accept_changes=bool(options.get("accept_changes")),
        replace_policy=bool(options.get("replace_policy")),
        **of_team,
    )


async def admit(team: TeamSpec, run: RunJournal | None, request: RunRequest, options: RunOptions) -> RunRequest:
    """The request with its attachments, and with its messages as the hooks leave them."""
    exists = run is not None and run.feed.seq > 0
    if request.history and exists and request.message is not None and not request.opens:
        raise ConfigurationError("A history can only be given to a new run.")
    if given := options.get("attachments"):
        from callboard.api.attachments import take_attachments

        attachments, contents = zip(*await take_attachments(given, team.redactor), strict=True)
        request = replace(request, attachments=attachments, contents=contents)
    if run and exists and request.message:
        request = replace(request, message=await run.without_secrets(request.message))
    if not team.hooks:
        return request

    metadata = (
        await run.read(lambda board: duplicate(board.start.metadata)) if run and exists else request.metadata or {}
    )
    run_id, history = run.id if run else "", []
    for each in () if exists else request.history:
        is_said = each.role == "user" and each.text.strip()
        text = await screened(team, each.text, run_id, metadata) if is_said else each.text
        history.append(each.model_copy(update={"text": text}))
    goal, message = [
        text and await screened(team, text, run_id, metadata, *request.attachments)
        for text in (request.goal, request.message)
    ]
    return replace(request, goal=goal, message=message, history=tuple(history))


async def screened(team: TeamSpec, text: str, run_id: str, metadata: Mapping[str, Any], *attached: Attachment) -> str:
    text, feedback = await hooks.screen(team, text, attached, run_id, metadata)
    if feedback is not None:
        raise MessageRejected(feedback)
    return text
