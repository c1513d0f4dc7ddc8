"""The team that a command uses when none is named: it works on the files of a folder."""

from pathlib import Path
from typing import Any

from callboard import Agent, AgentTeam, load_mcp_servers
from callboard.hosts.cli.launch import Launch
from callboard.toolkit import build_tools
from callboard.toolkit.system import HAS_SANDBOX, find_program

INSTRUCTIONS = "You work on the files in a folder."


def team(launch: Launch) -> AgentTeam:
    folder = Path(launch.folder)
    every = build_tools(folder, scripts=launch.scripts or ())
    if all(tool.definition.name != "git_commit" for tool in every):
        every += build_tools(folder, ["git_commit"])
    tools: list[Any] = [tool for tool in every if not tool.built_in or _works_in(folder, tool.definition.name)]
    readers = [tool for tool in tools if tool.definition.effects.read_only]
    if launch.mcp:
        tools += load_mcp_servers(launch.mcp)
    shared: dict[str, Any] = {"instructions": INSTRUCTIONS, "skills": launch.skills or ()}
    teamwork: Any = [] if launch.solo else ["tasks", "mail"]
    agents = [Agent("lead", tools=tools, teamwork=teamwork, worktree=launch.solo and launch.worktrees, **shared)]
    if not launch.solo:
        shared["teamwork"] = []
        agents.append(Agent("reader", tools=readers, description="reads and searches files", **shared))
        agents.append(
            Agent(
                "builder", tools=tools, description="edits files and runs commands", worktree=launch.worktrees, **shared
            )
        )
    return AgentTeam(agents, name="callboard", work_dir=folder)


def _works_in(folder: Path, tool: str) -> bool:
    """A tool that can only fail is not worth its tokens."""
    if tool == "bash":
        return HAS_SANDBOX  # Elsewhere it needs a policy that no option gives.
    if tool.startswith("git_"):
        return bool(find_program("git", folder)) and any((each / ".git").exists() for each in (folder, *folder.parents))
    return tool not in ("grep", "find") or bool(find_program("rg", folder))
