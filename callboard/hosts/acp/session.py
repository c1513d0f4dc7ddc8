"""An ACP session: one run, of which every prompt after the first is a follow-up."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from acp import Client, RequestError, schema

from callboard import (
    AgentEvent,
    AgentTeam,
    Budget,
    ConfigurationError,
    Decision,
    McpServer,
    Policy,
    Request,
    RunResult,
    Tool,
    threads,
)
from callboard.api.audit import FOR_PEOPLE
from callboard.api.definition import ToolSource
from callboard.hosts.acp.updates import OPTIONS, Updates
from callboard.hosts.cli.launch import Mode
from callboard.hosts.cli.lines import typed_value
from callboard.hosts.cli.progress import decision
from callboard.hosts.cli.teams import with_servers
from callboard.protocol.codec import INTERNAL_ERROR, INVALID_PARAMS

SMALL_PLAN = 10
"""Up to this many tasks, the editor hears of each change at once."""
SECONDS_FOR_AN_ENTRY = 0.004
MODES = {
    "ask": "Ask before every change",
    "assisted": "Edit the workspace; ask before commands and other effects",
    "auto": "Also run sandboxed commands that can be undone",
    "full": "Never ask",
}


class Session:
    def __init__(
        self,
        id: str,
        editor: Client,
        folder: Path,
        make: Callable[[Mode | None], AgentTeam],
        servers: Sequence[Any],
        budget: Budget | None,
    ) -> None:
        self.id = id
        self._editor, self._folder, self._make, self._budget = editor, folder, make, budget
        self._troubles: list[str] = []
        self._servers = [_Optional(_mcp_server(server, folder), self._troubles) for server in servers]
        self._updates = Updates(folder)
        self._begun = self._entered = False
        self._turn = asyncio.Lock()
        self._cancelled = asyncio.Event()
        self._announced: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.team = self._equip(make(None))
        self.mode = self._team_mode = (self.team.options["policy"] or Policy()).mode

    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=name, name=name.title(), description=text) for name, text in MODES.items()]
        return schema.SessionModeState(current_mode_id=self.mode, available_modes=modes)

    async def load(self) -> None:
        """Tell the editor all that has happened."""
        async for event in self.team.events(self.id):
            for update in self._updates.of(event, history=True):
                await self._send(update)
        await self._send_plan()
        self._begun = True

    async def prompt(self, text: str) -> schema.PromptResponse:
        if self._turn.locked():
            raise RequestError(INVALID_PARAMS, "This session is in a turn. Wait for its end, or cancel it.")
        async with self._turn:
            self._cancelled.clear()
            if self.mode != self._team_mode:
                await self.close()
                self.team, self._team_mode = self._equip(self._make(self.mode)), self.mode
            if not self._entered:
                await self.team.__aenter__()
                self._entered = True
            return await self._stop(await self._drive(text))

    def cancel(self) -> None:
        self._cancelled.set()

    async def end(self) -> None:
        self.cancel()
        async with self._turn:
            await self.close()

    async def close(self) -> None:
        """A turn in progress is suspended, and can be loaded and continued."""
        if self._entered:
            self._entered = False
            await self.team.__aexit__()

    async def _drive(self, text: str) -> RunResult:
        first = {"goal": text, "metadata": {"cwd": str(self._folder)}}
        # An editor may bring other MCP servers to each session that it loads, and sets the mode for each prompt.
        later = {"message": text, "accept_changes": True, "replace_policy": True}
        order: dict[str, Any] = later if self._begun else first
        waiting = (await self.team.get(self.id)).waiting if self._begun else []
        for request in waiting:
            self._announced[request.id].set()
        # The protocol has no way to ask for text, so a question ends the turn and the next prompt answers it.
        if question := next((request for request in waiting if request.kind == "question"), None):
            await self.team.decide(self.id, question.id, decision("answer", value=typed_value(text, question)))
            order["message"] = None
        async with self.team.start(id=self.id, budget=self._budget, **order) as run:
            self._begun = True

            async def cancel_when_told() -> None:
                await self._cancelled.wait()
                await run.cancel()

            canceller = asyncio.create_task(cancel_when_told())
            try:
                seen = await self._relay(run.events(after=run.resumed_at))
                if self._cancelled.is_set():
                    await canceller  # The run may have stopped to wait just before its cancel.
                    await self._relay(self.team.events(self.id, seen or run.resumed_at))
            finally:
                canceller.cancel()
            return await run.result()

    async def _relay(self, events: AsyncIterator[AgentEvent]) -> int:
        """Returns the last `seq`."""
        seen, changed = 0, asyncio.Event()

        async def send_plans() -> None:
            """A large plan waits in proportion to its size, and takes all the changes that have come meanwhile."""
            while await changed.wait():
                await asyncio.sleep(self._updates.plan_size * SECONDS_FOR_AN_ENTRY)
                changed.clear()
                await self._send_plan()

        sender = asyncio.create_task(send_plans())
        try:
            async for event in events:
                seen = event.seq
                while self._troubles:
                    await self._send(self._updates.say(f"{self._troubles.pop(0)} Its tools are left out.\n\n"))
                for update in self._updates.of(event):
                    await self._send(update)
                if self._updates.plan_size <= SMALL_PLAN:
                    await self._send_plan()
                elif self._updates.has_new_plan:
                    changed.set()
                if event.type == "request_opened":
                    self._announced[event.request.id].set()
        finally:
            sender.cancel()
        await self._send_plan(even_if_sent=self._updates.plan_size > SMALL_PLAN)
        return seen

    async def _send_plan(self, even_if_sent: bool = False) -> None:
        if self._updates.has_new_plan or even_if_sent:
            await self._send(self._updates.plan())

    async def _stop(self, result: RunResult) -> schema.PromptResponse:
        if result.status == "cancelled" or self._cancelled.is_set():
            return schema.PromptResponse(stop_reason="cancelled")
        if result.status == "waiting":
            await self._send(self._updates.say(_what_waits(result)))
        elif result.error and result.error.code == "budget_exceeded":
            await self._send(self._updates.say(result.error.message))
            by_size = result.error.message.startswith(("The tokens", "The usd"))
            return schema.PromptResponse(stop_reason="max_tokens" if by_size else "max_turn_requests")
        elif result.error:
            raise RequestError(INTERNAL_ERROR, result.error.message, {"code": result.error.code})
        return schema.PromptResponse(stop_reason="end_turn")

    def _equip(self, team: AgentTeam) -> AgentTeam:
        """The lead gets the editor's MCP servers. What the team's own approver leaves open goes to the editor."""
        own = team.options["approver"]

        async def approver(request: Request) -> Any:
            answer = await threads.call(own, request) if own else None
            return await self._ask(request) if answer is None else answer

        return with_servers(team, self._servers).replace(approver=approver)

    async def _ask(self, request: Request) -> Decision | None:
        if request.kind == "question":
            return None
        await self._announced[request.id].wait()  # The editor hears of a call before it is asked about it.
        outcome = (await self._editor.request_permission(session_id=self.id, **self._updates.question(request))).outcome
        if outcome.outcome != "selected":
            self.cancel()
            return None
        if outcome.option_id == "always" and request.rules:
            return decision("approve", always=True)
        offered = {verdict for verdict, *_ in OPTIONS[request.kind]}
        return decision(outcome.option_id if outcome.option_id in offered else "deny")

    async def _send(self, update: Any) -> None:
        await self._editor.session_update(session_id=self.id, update=update)


def _what_waits(result: RunResult) -> str:
    if question := next((request for request in result.waiting if request.kind == "question"), None):
        return question.reason
    waiting = ", ".join(f"{request.id} ({request.tool})" for request in result.waiting) or "a timer"
    outside = any(request.kind not in FOR_PEOPLE for request in result.waiting)
    return (
        f"Waiting for {'a result from outside' if outside else 'a decision'} on {waiting}. The next prompt asks again."
    )


class _Optional(ToolSource):
    """An editor brings all its MCP servers to every session, so a broken one must not stop the team."""

    def __init__(self, server: McpServer, troubles: list[str]) -> None:
        self.name, self.secrets, self._server, self._troubles = server.name, server.secrets, server, troubles

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        async with AsyncExitStack() as stack:
            tools: Sequence[Tool] = ()
            try:
                tools = await stack.enter_async_context(self._server.connect())
            except ConfigurationError as error:
                self._troubles.append(str(error))
            yield tools


def _mcp_server(given: Any, folder: Path) -> McpServer:
    if isinstance(given, schema.McpServerStdio):
        env = {item.name: item.value for item in given.env}
        return McpServer(given.name, [given.command, *given.args], env=env, cwd=folder)
    if not isinstance(given, schema.HttpMcpServer | schema.SseMcpServer):
        raise RequestError(INVALID_PARAMS, f"MCP server '{given.name}' needs a command or a URL.")
    headers = {item.name: item.value for item in given.headers}
    return McpServer(given.name, url=given.url, headers=headers, sse=given.type == "sse")
