"""The team that a command works with: the user's own, named as `app:team`, or the ready-made one."""

import asyncio
import copy
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from callboard import AgentPoolStore, AgentTeam, LlmConfig, Policy, Rule, create_client, load_mcp_servers
from callboard.api.definition import ToolSource
from callboard.errors import ConfigurationError, RunNotFound
from callboard.hosts.cli import ready_made, trust
from callboard.hosts.cli.journals import existing_pool, newest, policies_of, start_of
from callboard.hosts.cli.launch import MODEL, Launch, Mode
from callboard.hosts.cli.lines import json_object
from callboard.hosts.cli.loading import SPEC as SPEC
from callboard.hosts.cli.loading import load as load
from callboard.hosts.cli.options import DEFAULT_JOURNAL, price_of

STRICTEST_FIRST = ("deny", "ask", "allow")
NO_MODEL = """No model is set. Give --model or set CALLBOARD_MODEL, for example:
  --model anthropic:claude-sonnet-5-5   with ANTHROPIC_API_KEY set
  --model openai:gpt-6.2-sol            with OPENAI_API_KEY set
  --model ollama:qwen3                  with Ollama running
  --model openai-chat:NAME --base-url http://localhost:8000/v1
`callboard demo` needs no model."""


def make(launch: Launch, journal: str | None, **options: Any) -> AgentTeam:
    """A model or a journal that is given wins over the team's own, and that over the environment's or the default."""
    if launch.spec and (launch.scripts or launch.solo or launch.skills or launch.worktrees):
        raise ConfigurationError(
            "--tools, --solo, --skills and --worktrees are for the ready-made team, not for yours."
        )
    team = load(launch.spec) if launch.spec else ready_made.team(launch)
    if launch.spec and launch.mcp:
        team = with_servers(team, load_mcp_servers(launch.mcp))
    if team.options["model"] is None:
        launch = replace(launch, model=launch.model or os.environ.get("CALLBOARD_MODEL") or None)
    if not launch.spec and not launch.model:
        raise ConfigurationError(NO_MODEL)
    options |= {"model": _model(launch, team.options["model"]), "policy": _policy(launch, team.options["policy"])}
    # Not `replace`, whose model would take the place of the agents' own.
    options["journal"] = journal or _store_of(team) or DEFAULT_JOURNAL
    team = AgentTeam(**team.options | options)
    team.launch = trust.signed(launch).given()
    return team


def recall(given: Launch, run_id: str, journal: str | None) -> tuple[Launch, str | None]:
    """The arguments of `make` for a run that exists: the options that it began with, under those given now."""
    store = _store_of(load(given.spec)) if given.spec and not journal else None
    start = asyncio.run(start_of(existing_pool(journal or store), run_id))
    try:
        earlier = TypeAdapter(Launch).validate_python(start.launch)
    except ValidationError:
        raise ConfigurationError(f"The options stored with run '{run_id}' are damaged.") from None
    if not given.spec and not start.launch:
        raise ConfigurationError(
            f"Run '{run_id}' was started from code, by the team '{start.team}'. Name that team too, as in app:team."
        )
    if not given.spec and earlier.folder != given.folder:
        raise ConfigurationError(f"Run '{run_id}' works in {earlier.folder}. Run this command there.")
    trust.confirm(run_id, earlier, given)
    return given.over(earlier), None if store else journal or DEFAULT_JOURNAL


def is_run(name: str, journal: str | None) -> bool:
    """A run's id can look like a team's name."""
    with suppress(RunNotFound):
        return bool(asyncio.run(start_of(existing_pool(journal), name)))
    return False


def newest_run(spec: str | None, journal: str | None) -> str:
    return asyncio.run(newest(existing_pool(journal or (_store_of(load(spec)) if spec else None))))


def under_amended_policy(team: AgentTeam, run_id: str, given: Launch) -> AgentTeam:
    """The team with one policy to take the place of all the run's. It is looser only in what the options name."""
    own = team.options["policy"]
    every = [own, *asyncio.run(policies_of(team, run_id))]
    network = min((each.network for each in every), key=STRICTEST_FIRST.index)
    untrusted = min((each.untrusted for each in every), key=STRICTEST_FIRST.index)
    named = _policy(given, None).allow
    policy = Policy(
        mode=given.mode or min((each.mode for each in every), key=get_args(Mode).index),
        network=own.network if given.network or (given.mode and network != "deny") else network,
        workspace_only=any(each.workspace_only for each in every),
        allow=[rule for rule in own.allow if rule in named or all(rule in each.allow for each in every)],
        deny=list(dict.fromkeys(rule for each in every for rule in each.deny)),
        ask=list(dict.fromkeys(rule for each in every for rule in each.ask)),
        expire_after=min((each.expire_after for each in every if each.expire_after), default=None),
        unattended="deny" if any(each.unattended == "deny" for each in every) else "wait",
        untrusted=own.untrusted if given.mode and untrusted != "deny" else untrusted,
        untrusted_paths=list(dict.fromkeys(path for each in every for path in each.untrusted_paths)),
    )
    return team.replace(policy=policy)


def goal_of(team: AgentTeam, goal: str | None, workflow: str | None, given: str | None) -> Any:
    """The text, or else a call of the named workflow."""
    if (goal is None) == (workflow is None) or (given and not workflow):
        raise ConfigurationError("Give either a goal in quotes, or --workflow NAME with its --input JSON.")
    known = {each.name: each for each in team.options["workflows"]}
    if workflow is not None and workflow not in known:
        raise ConfigurationError(f"The team has no workflow '{workflow}'. It has: {', '.join(known) or 'none'}.")
    return goal if workflow is None else known[workflow](**json_object(given or "{}", "--input"))


def _store_of(team: AgentTeam) -> AgentPoolStore | None:
    """The journal that the team names itself, if other processes can open it."""
    return team.store if team.options["journal"] is not None and team.store.is_shared else None


def with_servers(team: AgentTeam, servers: Iterable[ToolSource]) -> AgentTeam:
    """The lead gets these MCP servers, unless it has one of the same name."""
    if not team.agents:
        return team
    lead = copy.copy(team.agents[0])
    taken = {item.name for item in lead.tools if isinstance(item, ToolSource)}
    lead.tools = [*lead.tools, *(server for server in servers if server.name not in taken)]
    return team.replace(agents=[lead, *team.agents[1:]])


def _model(launch: Launch, own: Any) -> Any:
    model = launch.model or own
    settings = {name: value for name, value in launch.given().items() if name in MODEL and name != "model"}
    if settings and not isinstance(model, str | LlmConfig):
        flag = next(iter(settings)).replace("_", "-")
        raise ConfigurationError(f"--{flag} is a setting of a model. Name one with --model.")
    if launch.price is not None:
        settings["price"] = price_of(launch.price)
    return create_client(model, **settings) if settings else model


def _policy(launch: Launch, own: Policy | None) -> Policy:
    policy = own or Policy()
    # `full` mode opens the network, so a stricter mode takes that back.
    keeps_network = own and not (launch.mode and (own.mode, own.network) == ("full", "allow"))
    return replace(
        policy,
        mode=launch.mode or policy.mode,
        network=launch.network or (policy.network if keeps_network else None),
        allow=[*policy.allow, *(Rule(tool="bash", command=command) for command in launch.allow or ())],
    )
