"""The `bash` tool. It runs in a sandbox or not at all; Windows, which has none, needs every guard lifted."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import anyio
from pydantic import Field

from callboard import threads
from callboard.core.redaction import Redactor
from callboard.core.tools.context import ToolContext
from callboard.errors import Refusal
from callboard.guards.access import Access
from callboard.guards.secrets import credentials_in, without_keys
from callboard.messages.chat import ToolResult
from callboard.messages.effects import Preparation, ToolDefinition, ToolEffectDeclaration
from callboard.messages.policy import Policy
from callboard.toolkit import sandbox, survey, system
from callboard.toolkit.built_in import Arguments, Text
from callboard.toolkit.process import ProcessResult, ProcessRunner, capture
from callboard.toolkit.read_tools import WorkspaceTool
from callboard.toolkit.workspace import BoundedWorkspace

LONGEST = 1800
STARTED = "sandbox started\n"


class ShellArguments(Arguments):
    command: Text = Field(description="A bash command line.")
    timeout: int = Field(120, description=f"Seconds until it is ended, up to {LONGEST}.")


class ShellExecutor(WorkspaceTool):
    """Runs shell commands in the workspace.

    Args:
        network: True or False decides; by default there is a network if the policy's `network` is `allow`.
        readable: more folders that commands may read, such as a toolchain or a data set.
        env: more variables. None of the host's is passed on but PATH and the locale.
        policy: for `run`, which has no team's policy to go by.
    """

    _arguments = ShellArguments

    def __init__(
        self,
        workspace: BoundedWorkspace,
        *,
        network: bool | None = None,
        readable: Iterable[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        policy: Policy | None = None,
    ) -> None:
        super().__init__(workspace)
        self._network, self._env, self._policy = network, dict(env or {}), policy or Policy()
        self._readable = [Path(path).expanduser().resolve() for path in readable]
        self.definition = ToolDefinition(
            name="bash",
            description="Run a shell command in the workspace. Each call starts a new shell.",
            parameters=ShellArguments.parameters(),
            effects=ToolEffectDeclaration(["process", *["network"] * bool(network)], command="command"),
            timeout=LONGEST + 30,
        )

    async def run(self, command: str, *, timeout: float = 120) -> ProcessResult:
        """A non-zero exit is a result. A sandbox that cannot start raises `Refusal`."""
        return await self._run(command, timeout, self.workspace, Access((self._policy,), "bash", self.workspace.root))

    async def briefing(self, context: ToolContext[Any]) -> str:
        if not system.HAS_SANDBOX:
            return "bash has no sandbox on this system. On Windows it is PowerShell."
        access = Access.of(context)
        network = "It has a network." if self._has_network(access) else "It has no network."
        writable = await threads.call(_writable, self.root, access)
        places = "the workspace and " if writable == self.root else f"{writable} and " if writable else "only "
        return (
            f"bash runs in a sandbox, in {self.root}. It can write {places}a /tmp that lasts one command. "
            f"{network} Secrets are hidden from it. Git's folder and the code that runs this team are read-only, "
            "so it cannot commit. Nothing that a command starts outlives it."
        )

    async def prepare(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Preparation:
        return Preparation(preview=f"$ {arguments['command']}")

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | ToolResult:
        timeout = min(max(arguments.get("timeout") or 120, 1), LONGEST)
        done = await self._run(arguments["command"], timeout, self.workspace.under(context), Access.of(context))
        ending = f"timed out after {timeout} s" if done.timed_out else f"exit code {done.exit_code}"
        parts = [done.stdout.rstrip("\n"), done.stderr and f"[stderr]\n{done.stderr.rstrip()}"]
        if (
            done.exit_code
            and "git" in arguments["command"]
            and re.search("bad (object|rev)|unable to read", done.stderr)
        ):
            parts.append(
                "[If git has ever tracked a secret, its objects are hidden here. Use git_status, git_diff or git_log.]"
            )
        text = "\n".join(
            filter(None, [*parts, "[the middle of the output is left out]" * done.truncated, f"[{ending}]"])
        )
        return ToolResult(text=text, status="timed_out") if done.timed_out else text

    async def _run(self, command: str, timeout: float, workspace: BoundedWorkspace, access: Access) -> ProcessResult:
        if not isinstance(command, str) or "\0" in command or len(command.encode(errors="replace")) > 120_000:
            raise Refusal("A command is text of up to 120 kB without NUL. Write a script to a file and run that.")
        network, root = self._has_network(access), workspace.root
        if not system.HAS_SANDBOX:
            return await self._run_on_host(command, timeout, access, network)
        if (program := await threads.call(system.find_program, "bwrap", root)) is None:
            raise Refusal("The shell needs its sandbox, bubblewrap. Install it with: apt-get install bubblewrap")
        # bubblewrap's own failure and a command's look alike, but only a sandbox that started can say so.
        launch = ["/bin/sh", "-c", f'echo {STARTED.strip()} >&2; exec /bin/bash -c "$0"', command]
        bounds = workspace.bounds
        fds: list[int] = []
        credentials: list[str] = []

        def set_up() -> tuple[Callable[[], list[str]], list[str], dict[str, str]]:
            with bounds.explained("."):
                code, writable = survey.host_code(root, access), _writable(root, access)
                found, denied = survey.survey(bounds, code), survey.unwritable(bounds, writable)
                # A hidden file may have a copy in a form that no survey knows.
                credentials.extend(value for path in found.hidden for value in credentials_in(path))
                by_fd = _mounts_descriptors(program)
                options = sandbox.arguments(bounds, found, writable, self._readable, network, fds, by_fd)

            def hold_back() -> list[str]:
                notices = survey.hold_back_new_code(root, access, code, began)
                return notices + survey.hold_back_denied(bounds, writable, denied)

            return hold_back, [program, *options, "--", *launch], sandbox.environment(root) | self._env

        began, hold_back, held = time.time(), None, []
        try:
            hold_back, argv, env = await threads.call(set_up)
            child = await capture(argv, env=env, cwd="/", timeout=timeout, pass_fds=fds)
        finally:
            for fd in fds:
                os.close(fd)
            if hold_back is not None:
                with anyio.CancelScope(shield=True):
                    held = await threads.call(hold_back)
        done = child.result()
        if STARTED not in done.stderr and not done.timed_out:
            raise Refusal(
                f"The sandbox could not start, so the command did not run: {done.stderr.strip()[:400]}. "
                "bubblewrap needs user namespaces: allow them for it in AppArmor (Ubuntu 24.04), in the "
                "container's seccomp profile, or with sysctl kernel.unprivileged_userns_clone=1."
            )
        stderr = "\n".join(filter(None, [done.stderr.replace(STARTED, "", 1), *held]))
        redactor = Redactor(credentials)
        stdout, stderr = (redactor.value(without_keys(text)) for text in (done.stdout, stderr))
        return replace(done, stdout=stdout, stderr=stderr)

    def _has_network(self, access: Access) -> bool:
        """A command can fetch from any host, so by default a deny rule for `web_fetch` or for one host means no."""
        if self._network is not None:
            return self._network and all(policy.network != "deny" for policy in access.policies)
        if access.for_tool("web_fetch").bars(ToolDefinition(name="web_fetch", effects="network")):
            return False
        return all(policy.network == "allow" and not any(r.host for r in policy.deny) for policy in access.policies)

    async def _run_on_host(self, command: str, timeout: float, access: Access, network: bool) -> ProcessResult:
        unguarded = all(policy.mode == "full" and not policy.workspace_only for policy in access.policies)
        if not (system.WINDOWS and unguarded and network):
            raise Refusal(
                "This system has no sandbox, so the command did not run. Use Linux or WSL. On Windows, "
                'Policy(mode="full", workspace_only=False, network="allow") opens the host\'s shell, '
                "where a command can do all that you can."
            )
        found = [await threads.call(system.find_program, name, self.root) for name in ("pwsh", "powershell")]
        shell = found[0] or found[1] or "powershell.exe"
        script = f"[Console]::OutputEncoding = [Text.Encoding]::UTF8; {command}"
        argv = [shell, "-NoProfile", "-NonInteractive", "-Command", script]
        env = system.plain_environment() | self._env
        return await ProcessRunner().run(argv, env=env, cwd=self.root, timeout=timeout)


def _writable(root: Path, access: Access) -> Path | None:
    if access.for_tool("write").denies(root):
        return None
    work_dir = access.work_dir
    if work_dir is None or root.is_relative_to(work_dir):
        return root
    return work_dir if work_dir.is_relative_to(root) and work_dir.is_dir() and work_dir.resolve() == work_dir else None


@cache
def _mounts_descriptors(program: str) -> bool:
    return b"--bind-fd" in subprocess.run([program, "--help"], capture_output=True, timeout=10).stdout
