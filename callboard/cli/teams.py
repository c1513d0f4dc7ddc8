"""The team that a command works with: the user's own, named as `app:team`, or the ready-made one."""

import copy
import importlib
import os
import re
import shlex
import shutil
import sys
import traceback
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from callboard import Agent, AgentPool, AgentTeam, Budget, ConfigurationError, Policy, Rule, create_client
from callboard.adapters.journals.memory import InMemoryAgentPoolStore
from callboard.adapters.mcp import load_mcp_servers
from callboard.cli.options import DEFAULT_JOURNAL
from callboard.core.hints import nearest
from callboard.core.tool import ToolSource
from callboard.errors import describe
from callboard.toolkit import BoundedWorkspace, build_tools

SPEC = re.compile(r"([\w./\\-]+):(\w+)")
NO_MODEL = """No model is set. Give --model or set CALLBOARD_MODEL, for example:
  --model anthropic:claude-sonnet-4-5   with ANTHROPIC_API_KEY set
  --model openai:gpt-5                  with OPENAI_API_KEY set
  --model ollama:qwen3                  with Ollama running
  --model openai-chat:NAME --base-url http://localhost:8000/v1
`callboard demo` needs no model."""


@dataclass(frozen=True)
class Launch:
    """How a team was made. It is journaled, so that `callboard resume RUN` can make the same one again."""

    spec: str | None = None
    model: str | None = None
    base_url: str | None = None
    mode: str | None = None
    network: str | None = None
    allow: list[str] | None = None
    mcp: str | None = None
    scripts: list[str] | None = None
    solo: bool = False
    temperature: float | None = None
    folder: str = field(default_factory=os.getcwd)

    def team(self, journal: str | None, **options: Any) -> AgentTeam:
        """A journal that is given wins over the team's own, and that over the default."""
        launch = replace(self, model=self.model or os.environ.get("CALLBOARD_MODEL"))
        team = load(self.spec) if self.spec else launch._ready_made()
        if self.spec and (self.scripts or self.solo):
            raise ConfigurationError("--tools and --solo are for the ready-made team. Set yours up in code.")
        if self.spec and self.mcp:
            team = with_servers(team, load_mcp_servers(self.mcp))
        if journal or isinstance(team.store, InMemoryAgentPoolStore):
            options["journal"] = journal or default_journal()
        if self.model or (launch.model and team.options["model"] is None):
            settings = {
                name: value for name in ("base_url", "temperature") if (value := getattr(self, name)) is not None
            }
            options["model"] = create_client(launch.model or "", **settings) if settings else launch.model
        policy: Policy = team.options["policy"] or Policy()
        changed: dict[str, Any] = {"mode": self.mode, "network": self.network or policy.network} if self.mode else {}
        if self.network or (self.mode and team.options["policy"] is None):
            changed["network"] = self.network
        rules = [*policy.allow, *(Rule(tool="bash", command=command) for command in self.allow or ())]
        team = team.replace(policy=replace(policy, allow=rules, **changed), **options)
        team._launch = {name: value for name, value in asdict(launch).items() if value is not None}
        return team

    def _ready_made(self) -> AgentTeam:
        if not self.model:
            raise ConfigurationError(NO_MODEL)
        workspace = BoundedWorkspace(self.folder)
        tools: list[Any] = [
            tool for tool in build_tools(workspace, scripts=self.scripts or ()) if _works_here(tool.definition.name)
        ]
        readers = [tool for tool in tools if tool.definition.effects.read_only]
        if self.mcp:
            tools += load_mcp_servers(self.mcp)
        agents = [Agent("lead", tools=tools, teamwork=[] if self.solo else ["tasks"], instructions=INSTRUCTIONS)]
        if not self.solo:
            shared: dict[str, Any] = {"teamwork": [], "instructions": INSTRUCTIONS}
            agents.append(Agent("reader", tools=readers, description="reads and searches files", **shared))
            agents.append(Agent("builder", tools=tools, description="edits files and runs commands", **shared))
        return AgentTeam(agents, name="callboard", work_dir=self.folder)


INSTRUCTIONS = "You work on the files in a folder."


def with_servers(team: AgentTeam, servers: Iterable[ToolSource]) -> AgentTeam:
    """The lead gets these MCP servers, unless it has one of the same name."""
    lead = copy.copy(team.agents[0])
    taken = {item.name for item in lead.tools if isinstance(item, ToolSource)}
    lead.tools = [*lead.tools, *(server for server in servers if server.name not in taken)]
    return team.replace(agents=[lead, *team.agents[1:]])


def _works_here(tool: str) -> bool:
    """A tool that can only fail is not worth its tokens."""
    if tool.startswith("git_"):
        return bool(shutil.which("git")) and any(
            (folder / ".git").exists() for folder in (Path.cwd(), *Path.cwd().parents)
        )
    return tool not in ("grep", "find") or bool(shutil.which("rg"))


def load(spec: str) -> AgentTeam:
    """`module:name`, where the name is a team, an agent, or a function that returns one."""
    if not (found := SPEC.fullmatch(spec)):
        raise ConfigurationError(f"'{spec[:100]}' does not name a team. Write it as module:name, and quote the goal.")
    module_name = re.sub(r"[/\\]", ".", found[1].removesuffix(".py")).strip(".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
        value = getattr(module, found[2], None)
        value = value() if callable(value) else value
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f"There is no module '{module_name}' in {os.getcwd()} or on the Python path."
            ) from None
        ours = str(Path(__file__).parents[1])
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith((ours, "<"))
        ]
        place = (
            f" at {frames[-1].filename}:{frames[-1].lineno}" if frames and not isinstance(error, SyntaxError) else ""
        )
        raise ConfigurationError(f"Loading '{spec}' failed{place}: {describe(error)}") from None
    if isinstance(value, Agent):
        return AgentTeam([value])
    if not isinstance(value, AgentTeam):
        teams = [name for name, item in vars(module).items() if isinstance(item, AgentTeam | Agent)]
        raise ConfigurationError(f"'{spec}' is not a team or an agent. In that module: {nearest(found[2], teams)}.")
    return value


def default_journal() -> str:
    """Its folder keeps itself out of git."""
    folder = Path(DEFAULT_JOURNAL).parent
    try:
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigurationError(f"Cannot make {folder.resolve()}: {error.strerror}. Give --journal.") from None
    return DEFAULT_JOURNAL


def existing_pool(journal: str | None) -> AgentPool:
    """For commands that only read or decide, which must not leave an empty journal behind a typing error."""
    journal = journal or DEFAULT_JOURNAL
    pool = AgentPool(journal)
    if pool.store.paths and not pool.store.paths[0].exists():
        raise ConfigurationError(f"There is no journal at {journal}. Start a run here, or give --journal.")
    return pool


async def launch_of(run_id: str, journal: str | None) -> Launch:
    """How the command line made the team of a run."""
    async with existing_pool(journal)._open(run_id) as (_, run):
        start = run.board.start
    if not start.launch:
        raise ConfigurationError(
            f"Run '{run_id}' was started from code, by the team '{start.team}'. Name that team too, as in app:team."
        )
    launch = Launch(**start.launch)
    if launch.folder != os.getcwd():
        raise ConfigurationError(f"Run '{run_id}' works in {launch.folder}. Run this command there.")
    return launch


def journal_flag(pool: AgentPool) -> str:
    """What to add to a command that is printed for the user, so that it finds this journal."""
    if not pool.store.paths:
        return "" if os.environ.get("CALLBOARD_JOURNAL") else " --journal URL"
    path = pool.store.paths[0]
    usual = Path(os.environ.get("CALLBOARD_JOURNAL") or DEFAULT_JOURNAL).resolve()
    return "" if path == usual else f" --journal {shlex.quote(str(path))}"


def budget_of(items: list[str] | None) -> Budget | None:
    limits = {}
    for item in (part for given in items or () for part in re.split(r",\s*(?=[A-Za-z])", given)):
        name, found, value = (part.strip().lower() for part in item.partition("="))
        if not found:
            raise ConfigurationError(f"--budget takes NAME=N, as in usd=2 or turns=50; got '{item}'.")
        limits[name.replace("-", "_")] = None if value == "none" else value.removeprefix("$")
    return Budget(**limits) if limits else None  # type: ignore[arg-type]
