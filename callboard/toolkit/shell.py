"""The `bash` tool. It runs in a sandbox or not at all; Windows, which has none, needs every guard lifted."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import anyio
from pydantic import Field, model_validator

from callboard import threads
from callboard.core.redaction import Redactor
from callboard.core.tools.context import ToolContext
from callboard.errors import Refusal
from callboard.guards.access import Access
from callboard.guards.secrets import credentials_in, without_keys
from callboard.kinds import check_kinds
from callboard.messages.chat import ToolResult
from callboard.messages.effects import Preparation, Reach, ToolDefinition, ToolEffectDeclaration
from callboard.messages.policy import Policy
from callboard.toolkit import background, sandbox, survey, system
from callboard.toolkit.background import Job, Jobs, Launch
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.built_in import Arguments, Text
from callboard.toolkit.changes import to_its_end
from callboard.toolkit.layout import layout_of
from callboard.toolkit.process import ProcessResult, ProcessRunner, capture
from callboard.toolkit.read_tools import WorkspaceTool
from callboard.toolkit.snapshots import Snapshots
from callboard.toolkit.workspace import BoundedWorkspace

LONGEST = 1800
STARTED = "sandbox started\n"
LEFT_BEHIND = "[What the command left running was ended with it. To keep a server, run it with background=true.]"
# bubblewrap's own failure and a command's look alike, but only a sandbox that started can say so.
# `kill -0 -1` succeeds for as long as the sandbox has another process.
IN_FOREGROUND = (
    f'echo {STARTED.strip()} >&2; /bin/bash -c "$0"; code=$?; '
    f"kill -0 -1 2>/dev/null && sleep 0.1 && kill -0 -1 2>/dev/null && echo '{LEFT_BEHIND}' >&2; exit $code"
)
IN_BACKGROUND = '/bin/bash -c "$0"; code=$?; while kill -0 -1 2>/dev/null; do sleep 0.5; done; exit $code'
CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage"})
"""Ignored files that programs make anew, and that `auto` mode therefore leaves writable."""
FIRST_LOOK = 1.0
"""Seconds for which a new background command is watched, so that one that fails at once says so."""


class ShellArguments(Arguments):
    command: Text | None = Field(None, description="A bash command line.")
    timeout: int = Field(120, description=f"Seconds until it is ended, up to {LONGEST}.")
    background: bool = Field(False, description="Leave it running until your task ends, as for a server.")
    job: int | None = Field(None, description="In place of command: read a background job's new output.")
    stop: bool = Field(False, description="With job: end it.")
    write_ignored: bool = Field(False, description="Ask to change files that git ignores, if they were read-only.")

    @model_validator(mode="after")
    def _has_one_purpose(self) -> Self:
        if self.command if self.job else self.command is None:
            raise ValueError("give either command or job")
        return self


class _Order(NamedTuple):
    """One command, and what its sandbox is to be like."""

    command: str
    bounds: Bounds
    access: Access
    snapshot: str = ""
    """The key under which its changes are recorded, if they are."""
    protects: bool = False
    """Whether it may change only what undo can bring back."""
    jobs: Jobs | None = None
    in_background: bool = False
    scratch: Path | None = None
    """A folder outside the workspace that it may write."""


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
        check_kinds("A shell", locals(), workspace=BoundedWorkspace, policy=Policy)
        super().__init__(workspace)
        self._network, self._env, self._policy = network, dict(env or {}), policy or Policy()
        self._readable = [Path(path).expanduser().resolve() for path in readable]
        self.definition = ToolDefinition(
            name="bash",
            description="Run a shell command in the workspace. Each call starts a new shell.",
            parameters=ShellArguments.parameters(),
            effects=ToolEffectDeclaration(["process", *["network"] * bool(network)], command="command"),
            timeout=LONGEST + 300,
        )

    async def run(self, command: str, *, timeout: float = 120) -> ProcessResult:
        """A non-zero exit is a result. A sandbox that cannot start raises `Refusal`."""
        access = Access((self._policy,), "bash", self.workspace.root)
        return await self._run(_Order(command, self.workspace.bounds, access), timeout)

    async def run_for(self, context: ToolContext[Any], command: str, timeout: float, scratch: Path) -> ProcessResult:
        """Run a command as a part of another tool's call."""
        access = Access.of(context).for_tool("bash")
        return await self._run(self._order(command, replace(context, access=access))._replace(scratch=scratch), timeout)

    def reach(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Reach:
        access = Access.of(context)
        if arguments.get("job"):
            return "read"
        if arguments.get("write_ignored"):
            return "unprotected"
        return "confined" if system.HAS_SANDBOX and _protects(access) and not self._has_network(access) else "declared"

    def undo_data(self, context: ToolContext[Any]) -> dict[str, str]:
        """Where undo finds what a call did. In a worktree there is nothing to undo until that is merged."""
        if not context.idempotency_key or Access.of(context).there(self.root) != self.root:
            return {}
        return {"root": str(self.root), "snapshot": f"{context.idempotency_key}-{context.call_id}"}

    async def close_killed(self, context: ToolContext[Any]) -> None:
        if key := self.undo_data(context).get("snapshot"):
            await threads.call(Snapshots(self.root).close_killed, key, self.workspace.under(context).bounds.shows)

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
            "so it cannot commit. Only a command with background=true outlives its call."
        )

    async def prepare(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Preparation | None:
        if arguments.get("job"):
            return None
        access = Access.of(context)
        is_sealed = access.there(self.root) != self.root and not self._has_network(access)
        data: dict[str, Any] = {"sealed": True} if is_sealed else self.undo_data(context)
        return Preparation(preview=f"$ {arguments['command']}", data=data)

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        await self.close_killed(context)
        if arguments.get("background"):
            return (
                "A restart cut this call off. If the command had started, it no longer runs. Start it again if need be."
            )
        return await super().reconcile(arguments, context)

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | ToolResult:
        timeout = min(max(arguments.get("timeout") or 120, 1), LONGEST)
        if number := arguments.get("job"):
            return await self._visit(number, arguments.get("stop", False), timeout * ("timeout" in arguments), context)
        order = self._order(arguments["command"], context)
        order = order._replace(protects=order.protects and not arguments.get("write_ignored"))
        if arguments.get("background"):
            return await self._start(order, context)
        done = await self._run(order, timeout)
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
        if order.protects and re.search(
            "Read-only file system|readonly database|resource busy", done.stdout + done.stderr
        ):
            parts.append("[Files that git ignores are read-only here. If it must change them, set write_ignored=true.]")
        text = "\n".join(
            filter(None, [*parts, "[the middle of the output is left out]" * done.truncated, f"[{ending}]"])
        )
        return ToolResult(text=text, status="timed_out") if done.timed_out else text

    def _order(self, command: str, context: ToolContext[Any]) -> _Order:
        access, key = Access.of(context), self.undo_data(context).get("snapshot", "")
        jobs = context.kept(Jobs) if context.kept and any(map(background.is_job_note, context.notes)) else None
        return _Order(command, self.workspace.under(context).bounds, access, key, bool(key) and _protects(access), jobs)

    async def _start(self, order: _Order, context: ToolContext[Any]) -> str:
        if context.kept is None or not system.HAS_SANDBOX:
            raise Refusal("A background command needs a run, and the sandbox of Linux.")
        jobs: Jobs = context.kept(Jobs)
        number = 1 + max([sum(map(background.is_job_note, context.notes)), *jobs.by_number])
        job = await threads.call(
            jobs.start, number, partial(self._enclosed, order._replace(jobs=jobs, in_background=True))
        )
        context.notes[f"{background.NOTE}{number}"] = order.command[:200]
        await threads.call(job.has_ended.wait, FIRST_LOOK)
        return _state_of(job, number, context)

    async def _visit(self, number: int, stop: bool, patience: float, context: ToolContext[Any]) -> str:
        if (job := context.kept(Jobs).by_number.get(number) if context.kept else None) is None:
            if not (command := context.notes.get(f"{background.NOTE}{number}")):
                raise Refusal(f"No job {number} is running. Start one with background=true.")
            return background.LOST.format(number=number, command=command)
        await threads.call(job.stop if stop else partial(job.has_ended.wait, patience))
        return _state_of(job, number, context)

    async def _run(self, order: _Order, timeout: float) -> ProcessResult:
        if not system.HAS_SANDBOX:
            return await self._run_on_host(order.command, timeout, order.access, self._has_network(order.access))
        stack = contextlib.ExitStack()
        try:
            launch: Launch = await to_its_end(threads.call(stack.enter_context, self._enclosed(order)))
            child = await capture(
                launch.argv, env=launch.env, cwd="/", timeout=timeout, pass_fds=launch.fds, ready=STARTED.encode()
            )
        finally:
            with anyio.CancelScope(shield=True):
                await threads.call(stack.close)
        done = child.result()
        if STARTED not in done.stderr and not done.timed_out:
            raise Refusal(
                f"The sandbox could not start, so the command did not run: {done.stderr.strip()[:400]}. "
                "bubblewrap needs user namespaces: allow them for it in AppArmor (Ubuntu 24.04), in the "
                "container's seccomp profile, or with sysctl kernel.unprivileged_userns_clone=1."
            )
        stderr = "\n".join(filter(None, [done.stderr.replace(STARTED, "", 1), *launch.notices]))
        return replace(done, stdout=launch.clean(done.stdout), stderr=launch.clean(stderr))

    @contextlib.contextmanager
    def _enclosed(self, order: _Order) -> Iterator[Launch]:
        """Get a sandbox ready, and see to what its command has left afterwards. Both block."""
        command, bounds, access = order.command, order.bounds, order.access
        if not isinstance(command, str) or "\0" in command or len(command.encode(errors="replace")) > 120_000:
            raise Refusal("A command is text of up to 120 kB without NUL. Write a script to a file and run that.")
        root, network, began = bounds.root, self._has_network(access), time.time()
        if (program := system.find_program("bwrap", self.root)) is None:
            raise Refusal("The shell needs its sandbox, bubblewrap. Install it with: apt-get install bubblewrap")
        fds: list[int] = []
        notices: list[str] = []
        with contextlib.ExitStack() as stack:
            stack.callback(_close_all, fds)
            with bounds.explained("."), ThreadPoolExecutor(1) as pool:
                layout, code = layout_of(root, access), survey.host_code(root, access)
                writable = (found_at := _writable(self.root, access)) and access.there(found_at)
                # The survey and the snapshot each go through the whole workspace, so they go side by side.
                surveyed = pool.submit(survey.survey, bounds, code, outer=layout.repository)
                denied, unrecorded = survey.unwritable(bounds, writable), set[Path]()
                if order.snapshot and writable:
                    try:
                        unrecorded = stack.enter_context(_recorded(order, surveyed, network))
                    except (Refusal, OSError) as error:
                        if order.protects:
                            notices.append(f"[Changes could not be undone, so the workspace was read-only: {error}]")
                            writable = None
                found = surveyed.result()
                found.read_only |= unrecorded
                way_in = [] if network or not order.jobs else order.jobs.way_in(program, self.root, order.in_background)
                by_fd, shares_network = _mounts_descriptors(program), network or bool(way_in)
                options = sandbox.arguments(bounds, found, layout, writable, self._readable, shares_network, fds, by_fd)
            scratch = ["--bind", str(order.scratch), str(order.scratch)] if order.scratch else []
            script = ["/bin/sh", "-c", IN_BACKGROUND if order.in_background else IN_FOREGROUND, command]
            argv = [*way_in, program, *options, *scratch, "--remount-ro", "/", "--", *script]
            # A hidden file may have a copy in a form that no survey knows.
            redactor = Redactor([value for path in found.hidden for value in credentials_in(path)])
            try:
                env = sandbox.environment(self.root) | self._env
                yield Launch(argv, env, fds, notices, lambda text: redactor.value(without_keys(text)))
            finally:
                notices += survey.hold_back_new_code(root, access, code, began)
                notices += survey.hold_back_new_guides(bounds, access, found)
                notices += survey.hold_back_denied(bounds, writable, denied)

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


@contextlib.contextmanager
def _recorded(order: _Order, surveyed: Future[survey.Survey], network: bool) -> Iterator[set[Path]]:
    """Record the command's changes for undo. Gives the paths that must be read-only because the record lacks them."""
    root = order.bounds.root

    @cache
    def hidden() -> tuple[str, ...]:
        return tuple(f"{order.bounds.relative(path)}/" for path in surveyed.result().hidden if root in path.parents)

    def takes(name: str) -> bool:
        return not f"{name}/".startswith(hidden()) and order.bounds.shows(name.rstrip("/"))

    is_whole = order.protects and not network
    with Snapshots(root).span(order.snapshot, takes, guards=order.protects, is_whole=is_whole) as left_out:
        paths = (path for path in map(root.joinpath, left_out) if path.name not in CACHES and not path.is_symlink())
        yield {path for path in paths if not _has_only_caches(path)}


def _close_all(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)


def _has_only_caches(path: Path) -> bool:
    return path.is_dir() and all(inner.name in CACHES for inner in path.iterdir())


def _protects(access: Access) -> bool:
    return any(policy.mode == "auto" for policy in access.policies)


def _state_of(job: Job, number: int, context: ToolContext[Any]) -> str:
    if not job.has_ended.is_set():
        state = (
            f"[job {number} is running. Read on with job={number}; a timeout waits for its end, and stop=true ends it]"
        )
    else:
        state = (
            f"[job {number} was stopped]" if job.was_stopped else f"[job {number} ended with exit code {job.exit_code}]"
        )
        context.notes[f"{background.NOTE}{number}"] = ""
    return "\n".join(filter(None, [job.read(), state]))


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
