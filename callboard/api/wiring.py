"""From what a user writes to what the runtime takes: stores, clients, agents and secrets."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from callboard.actors.team_spec import AgentSpec, Model
from callboard.adapters.dialects import provider_secrets
from callboard.adapters.journals.default import DefaultStore
from callboard.adapters.journals.memory import InMemoryAgentPoolStore
from callboard.api.definition import TEAMWORK, AgentDefinition
from callboard.core.conversation.prompts import PromptBuilder
from callboard.core.ports.journal import AgentPoolStore
from callboard.core.ports.model import LlmClient
from callboard.core.tools.contract import Tool, ToolSource
from callboard.core.workflow.spec import Workflow
from callboard.errors import ConfigurationError
from callboard.kinds import texts
from callboard.messages.chat import ChatMessage, Usage
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import limits_of

Journal = str | os.PathLike[str] | AgentPoolStore | None
DEFAULT_JOURNAL = ".callboard/journal.db"
SHORTEST_KEY = 8
"""A shorter one is a placeholder for a local server, and redacting it would garble ordinary text."""


def open_store(journal: Journal) -> AgentPoolStore:
    if journal is None:
        return DefaultStore(open_store(os.environ.get("CALLBOARD_JOURNAL") or DEFAULT_JOURNAL))
    if journal == ":memory:":
        return InMemoryAgentPoolStore()
    if isinstance(journal, AgentPoolStore):
        return journal
    if not isinstance(journal, str | os.PathLike):
        raise ConfigurationError(f"A journal is a path, a postgresql:// URL or a store; got {type(journal).__name__}.")
    scheme, found, _ = os.fspath(journal).partition("://")
    if not found:
        # A mistyped address would pass for a file's name, and errors would show its password.
        if re.search(r"^postgres(ql)?:|\bpassword\s*=|:[^/\\]+@", scheme, re.IGNORECASE):
            raise ConfigurationError("Write a server's address as postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
        from callboard.adapters.journals.sqlite import SqliteAgentPoolStore

        return SqliteAgentPoolStore(journal)
    if scheme not in ("postgresql", "postgres"):
        raise ConfigurationError(f"A journal cannot be a {scheme}:// URL. Give a file's path or a postgresql:// URL.")
    from callboard.adapters.journals.postgres import PostgresAgentPoolStore

    return PostgresAgentPoolStore(os.fspath(journal))


def members_of(
    agents: Sequence[AgentDefinition[Any]], model: Any, builder: PromptBuilder | None
) -> dict[str, AgentSpec]:
    """Clients are made when a run first needs them, so reading and deciding take no API key."""
    models: dict[object, Callable[[], list[Model]]] = {}

    def default_teamwork(agent: AgentDefinition[Any]) -> Sequence[str]:
        """Agents who pass a conversation between them take turns, so none of them leads the others."""
        takes_turns = agent.handoffs or any(agent.name in other.handoffs for other in agents)
        return TEAMWORK if len(agents) > 1 and not takes_turns else ()

    def spec_of(agent: AgentDefinition[Any] | Workflow[..., Any], inherited: Any) -> AgentSpec:
        if isinstance(agent, Workflow):
            return AgentSpec.of_workflow(agent)
        if strangers := [
            name for name in agent.handoffs if name not in names or name == agent.name or agent not in agents
        ]:
            raise ConfigurationError(
                f"'{agent.name}' cannot hand over to '{strangers[0]}'. A handoff goes from one member of the team to "
                f"another. The members: {', '.join(names)}."
            )
        chosen = inherited if agent.model is None else agent.model
        key = chosen if isinstance(chosen, str) else id(chosen)
        return AgentSpec(
            name=agent.name,
            description=agent.description,
            instructions=agent.instructions,
            models=models.setdefault(key, cache(lambda: [*map(Model, _with_fallbacks(_client(agent.name, chosen)))])),
            tools=[item for item in agent.tools if isinstance(item, Tool | ToolSource)],
            subagents={
                item.name: spec_of(item, chosen) for item in agent.tools if not isinstance(item, Tool | ToolSource)
            },
            presets=agent.subagents,
            teamwork=default_teamwork(agent) if agent.teamwork is None else list(agent.teamwork),
            teamwork_in_steps=agent.teamwork is not None,
            output=agent.output_type,
            limits=limits_of(agent.budget),
            plan_approval=agent.plan_approval,
            builder=agent.prompt_builder or builder or PromptBuilder(),
            handoffs=agent.handoffs,
            can_ask=agent.can_ask,
            worktree=agent.worktree,
        )

    if not all(isinstance(agent, AgentDefinition) for agent in agents):
        raise ConfigurationError("A team is a list of one or more agents; the first is the lead.")
    if len(set(names := [agent.name for agent in agents])) < len(agents):
        raise ConfigurationError(f"Two agents are named '{max(names, key=names.count)}'. Rename one of them.")
    return {agent.name: spec_of(agent, model) for agent in agents}


def workflows_of(workflows: Sequence[Workflow[..., Any]], members: Collection[str]) -> dict[str, AgentSpec]:
    if not all(isinstance(each, Workflow) for each in workflows):
        raise ConfigurationError("workflows is a list of functions that are decorated with @workflow.")
    if len(set(names := [*members, *(each.name for each in workflows)])) < len(names):
        raise ConfigurationError(f"Two workflows or agents are named '{max(names, key=names.count)}'. Rename one.")
    return {each.name: AgentSpec.of_workflow(each) for each in workflows}


def check_settings(team: str, given: dict[str, Any]) -> None:
    """Of `AgentTeam`. What would otherwise fail only in the middle of a run is refused here."""
    hooks, approver, deps_for, days = given["hooks"], given["approver"], given["deps_for"], given["keep_days"]
    checks = {
        "each hook has an on_event method": all(hasattr(hook, "on_event") for hook in hooks),
        "each hook is an object, not a class": not any(isinstance(hook, type) for hook in hooks),
        "each observer is a function of one event": all(map(_takes_one_argument, given["observers"])),
        "the approver is a function of one request": approver is None or _takes_one_argument(approver),
        "deps_for is a function of a run's metadata": deps_for is None or _takes_one_argument(deps_for),
        "concurrency is above zero": given["concurrency"] > 0,
        "lease is above zero": given["lease"] > 0,
        "keep_days is not negative": days is None or days >= 0,
    }
    if wrong := [rule for rule, holds in checks.items() if not holds]:
        raise ConfigurationError(f"Team '{team}': see that {' and '.join(wrong)}.")


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-in functions do not say what they take.
    return True


def known_secrets(named: Iterable[str], store: AgentPoolStore, things: Iterable[Any] = ()) -> list[str]:
    """Those that the user names, and the keys of the environment, the store, and these agents and models."""
    keys = [*provider_secrets(), *store.secrets]
    pending = list(things)
    while pending:
        thing = pending.pop()
        if isinstance(thing, AgentDefinition):
            pending += [thing.model, *(item for item in thing.tools if isinstance(item, AgentDefinition | ToolSource))]
        elif isinstance(thing, LlmClient):
            keys += [key for client in _with_fallbacks(thing) for key in client.secrets]
        elif isinstance(thing, ToolSource):
            keys += thing.secrets
        elif thing is not None and not isinstance(thing, str):
            pending.append(_client("", thing))
    return [*filter(None, texts("secrets", named)), *(key for key in keys if len(key) >= SHORTEST_KEY)]


def _with_fallbacks(first: LlmClient) -> Iterator[LlmClient]:
    seen: set[int] = set()
    client: LlmClient | None = first
    while client and id(client) not in seen:
        seen.add(id(client))
        yield client
        client = client.fallback


class _Duck(LlmClient):
    """A client that has `chat` but does not derive from `LlmClient`."""

    def __init__(self, client: Any) -> None:
        self._client = client

    async def chat(self, messages: Sequence[ChatMessage], tools: Sequence[ToolDefinition]) -> tuple[ChatMessage, Usage]:
        return await self._client.chat(messages, tools)  # type: ignore[no-any-return]


def _client(agent: str, model: Any) -> LlmClient:
    if isinstance(model, LlmClient):
        return model
    if hasattr(model, "chat"):
        return _Duck(model)
    from callboard.adapters.providers import LlmConfig, create_client

    if not isinstance(model := model or os.environ.get("CALLBOARD_MODEL") or None, str | LlmConfig):
        raise ConfigurationError(
            f"Agent '{agent}' has no usable model. Give it or its team one, such as model=\"anthropic:NAME\" "
            'or model="ollama:NAME", or set CALLBOARD_MODEL.'
        )
    return create_client(model)
