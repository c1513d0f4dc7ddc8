"""autogen-core, the other framework that is built on actors."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from autogen_core import AgentId, BaseAgent, SingleThreadedAgentRuntime


@dataclass
class Ping:
    n: int


@asynccontextmanager
async def messages(counter, reply):
    class Echo(BaseAgent):
        async def on_message_impl(self, message, ctx):
            counter.hit()
            return Ping(message.n + 1)

    runtime, echo = SingleThreadedAgentRuntime(), AgentId("echo", "only")
    await Echo.register(runtime, echo.type, lambda: Echo("Answers each ping."))
    runtime.start()

    async def drive():
        for n in range(counter.expected):
            assert await runtime.send_message(Ping(n), echo) == Ping(n + 1)

    yield drive
    await runtime.stop()
