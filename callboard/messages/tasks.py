"""Tasks, their limits, and what a task can wait for."""

from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator, model_serializer

from callboard.errors import ConfigurationError
from callboard.messages.base import Frozen
from callboard.messages.policy import Policy, Rule

Limits = dict[str, float | None]
"""A budget's fields that were set. None lifts a default."""
TaskKind = Literal["goal", "task", "subagent"]
TaskStatus = Literal["pending", "running", "waiting", "completed", "failed", "cancelled", "skipped"]
RequestKind = Literal["approval", "in_doubt", "plan", "question", "deferred", "signal"]
RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]


class Setting(Frozen):
    """A type that users build by hand, so a bad value is a `ConfigurationError`."""

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ConfigurationError(f"Invalid {type(self).__name__}. {problems}.") from None


class Budget(Setting):
    """Totals for a run, or for one conversation when it is given to an agent or a task."""

    turns: int | None = Field(default=None, ge=0)
    tool_calls: int | None = Field(default=None, ge=0)
    tool_failures: int | None = Field(default=None, ge=0)
    """Calls that fail in a row in one task, and exceptions in a row from one of its tools."""
    tokens: int | None = Field(default=None, ge=0)
    usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Time during which a task is running."""
    account: str | None = Field(default=None, min_length=1, max_length=200)
    """All runs that name one account share this budget's `usd`, `tokens` and `turns`."""

    @model_serializer
    def limits(self) -> Limits:
        return limits_of(self)


class Account(Frozen):
    name: str
    limits: Limits


ACCOUNT_LIMITS = ("usd", "tokens", "turns")


def limits_of(budget: Budget | None) -> Limits:
    """Those that an account takes over are lifted from the run itself."""
    if budget is None:
        return {}
    given = {name: value for name, value in vars(budget).items() if name in budget.model_fields_set - {"account"}}
    return {name: None if budget.account and name in ACCOUNT_LIMITS else value for name, value in given.items()}


def account_of(budget: Budget | None) -> Account | None:
    if budget is None or budget.account is None:
        return None
    return Account(name=budget.account, limits={name: getattr(budget, name) for name in ACCOUNT_LIMITS})


def refuse_account(budget: Budget | None) -> Budget | None:
    if budget and budget.account:
        raise ConfigurationError("An account belongs in the budget of a team or a run, not of an agent or a task.")
    return budget


class RateLimit(Setting):
    """Model calls and tokens a minute, over all the runs and workers of a team."""

    requests: int | None = Field(default=None, gt=0)
    tokens: int | None = Field(default=None, gt=0)


class Retry(Setting):
    """How a model call that may pass later is tried again. All times are seconds."""

    tries: int = Field(default=3, ge=1)
    """For each of a task's three attempts."""
    first_wait: float = Field(default=0.25, ge=0)
    longest_wait: float = Field(default=4, ge=0)
    longest_retry_after: float = Field(default=60, ge=0)
    """A provider that asks for a longer pause counts as down."""
    timeout: float = Field(default=3600, gt=0)
    """For one call, whatever the client's own timeouts."""
    patience: float = Field(default=1800, ge=0)
    """How long a submitted run waits for a provider that is overloaded or limits its rate. It holds no slot."""


class Task(Setting):
    """A piece of work for one agent. It starts once the tasks in `depends_on` have completed."""

    title: str
    description: str = ""
    id: str = Field(default="", max_length=200)
    """Left empty, it is numbered: t1, t2 and so on."""
    assignee: str | None = None
    """An agent's name, or None for the first free agent."""
    depends_on: list[str] = Field(default_factory=list)
    priority: int = Field(default=0, gt=-(2**31), lt=2**31)
    """Higher goes first."""
    budget: Budget | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    """JSON for tools, hooks and prompt builders, laid over the run's. Models do not see it."""

    _has_no_account = field_validator("budget")(refuse_account)


class Assignment(Task):
    """A task as hooks and prompt builders see it once an agent has it."""

    run_id: str = ""
    instructions: str = ""
    """The agent's own."""
    notes: tuple[str, ...] = ()
    """What the runtime wants the agent to know: its team, how to work, how to answer."""
    briefings: tuple[str, ...] = ()
    """The world as it is when the task starts: the date, the workspace's files and its AGENTS.md."""
    inputs: dict[str, Any] = Field(default_factory=dict)
    """The outputs of the tasks that it depends on, by id."""


class Failure(Frozen):
    code: str
    message: str


class Request(Frozen):
    """A question that the run cannot answer by itself."""

    id: str
    kind: RequestKind
    run_id: str
    task_id: str
    call_id: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    """As the tool will get them: converted, and with its defaults."""
    digest: str
    """SHA-256 of the call as it was made. A decision holds for that call alone."""
    reason: str = ""
    """Why approval is needed, or else the question, a deferring tool's note, or the signal's name."""
    preview: str = ""
    for_lead: bool = False
    json_schema: dict[str, Any] = Field(default_factory=dict)
    """What an answer or a settled result must fit. For an approval, what edited arguments must fit."""
    expires_at: float | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    """The run's."""
    rules: tuple[Rule, ...] = ()
    """The allow rules that an approval with `always` adds to the run. Without any, it cannot be given."""


class Decision(Setting):
    """An answer to a request. An approver may return one instead of True or False."""

    verdict: Literal["approve", "deny", "settle", "answer"]
    text: str = ""
    """The reason for a denial, or the result of a settled call."""
    by: str | None = None
    value: Any = None
    """The answer. For a settled call, its result if that is not text."""
    arguments: dict[str, Any] | None = None
    """With an approval: the call runs with these instead."""
    expired: bool = False
    """No one decided in time."""
    always: bool = False
    """With an approval: the request's `rules` hold for the rest of the run."""


class Wait(Frozen):
    """A wake condition. It is met when any one of its parts is."""

    request: str | None = None
    tasks: tuple[str, ...] = ()
    """Met when all of these have ended."""
    mail: bool = False
    signal: str | None = None
    until: float | None = None
    seconds: float | None = None
    """How far off `until` was when it was set. This bounds the wait if the clock was wrong then."""


class Restrictions(Frozen):
    """What a run was submitted under. These hold in every process that executes it, beside that process's own."""

    policies: tuple[Policy, ...] = ()
    guards: tuple[str, ...] = ()
    """Checks that are code, and so cannot be stored: gating hooks and plan approvals, by name."""
    holds_answers: bool = False
    """One of those hooks judges answers, so no live stream shows an answer before it has passed."""
    granted: tuple[Rule, ...] = ()
    """Allow rules that a person added at a question. They count for each of the policies."""


class SecretFingerprint(Frozen):
    """Enough to recognise a secret in a text, for a process that was not told the secret."""

    length: int
    salt: str
    hint: int
    """A few bits of a quick checksum, which rule out most places in a text."""
    digest: str
    """A slow hash, which makes guessing the secret costly."""
