"""The built-in tools, ready for an agent."""

import os
from collections.abc import Iterable

from callboard.core.tools.contract import Tool, ToolRegistry
from callboard.errors import ConfigurationError
from callboard.kinds import check_kinds
from callboard.text import nearest
from callboard.toolkit import git, read_tools, system, write_tools
from callboard.toolkit.committing import GitCommitExecutor
from callboard.toolkit.scripts import load_script_tools
from callboard.toolkit.shell import ShellExecutor
from callboard.toolkit.web import WebFetchExecutor
from callboard.toolkit.workspace import BoundedWorkspace, StrPath


def build_tools(
    workspace: BoundedWorkspace | StrPath,
    names: Iterable[str] | None = None,
    *,
    scripts: Iterable[StrPath] | StrPath = (),
    shell: ShellExecutor | None = None,
    web: WebFetchExecutor | None = None,
) -> list[Tool]:
    """All the built-in tools or those in `names`, then the tools of the Python files or folders in `scripts`.

    `git_commit` is given only if it is named, and so is `bash` on a system where it cannot run.
    `shell` and `web` take the place of the default `bash` and `web_fetch`.
    """
    check_kinds("A toolkit", locals(), shell=ShellExecutor, web=WebFetchExecutor)
    if not isinstance(workspace, BoundedWorkspace):
        workspace = BoundedWorkspace(workspace)
    shell = shell or ShellExecutor(workspace)
    every: list[Tool] = [
        read_tools.WorkspaceReadExecutor(workspace),
        read_tools.WorkspaceListExecutor(workspace),
        read_tools.WorkspaceFindExecutor(workspace),
        read_tools.WorkspaceSearchExecutor(workspace),
        write_tools.WorkspaceEditExecutor(workspace),
        write_tools.WorkspaceWriteExecutor(workspace),
        shell,
        git.GitStatusExecutor(workspace),
        git.GitDiffExecutor(workspace),
        git.GitLogExecutor(workspace),
        web or WebFetchExecutor(),
    ]
    known = {tool.definition.name: tool for tool in every}
    usual = [name for name in known if name != "bash" or system.HAS_SANDBOX or system.WINDOWS]
    known["git_commit"] = GitCommitExecutor(workspace, shell)
    chosen = dict.fromkeys(usual if names is None else [names] if isinstance(names, str) else names)
    for name in chosen.keys() - known.keys():
        raise ConfigurationError(f"There is no built-in tool '{name}'. Choose from: {nearest(name, known, 20)}.")
    own = load_script_tools(*([scripts] if isinstance(scripts, str | os.PathLike) else scripts))
    return list(ToolRegistry([*(known[name] for name in chosen), *own]))
