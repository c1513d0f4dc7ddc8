"""Models whose replies follow from the conversation alone, so they work across resumes and processes."""

import asyncio

from callboard import Policy, Retry, ToolCall, tool
from callboard.testing import FunctionClient

FULL = Policy(mode="full")
AT_ONCE = Retry(first_wait=0)


def call(name, /, **arguments):
    return ToolCall(name=name, arguments=arguments)


def turn(messages):
    return sum(message.role == "assistant" for message in messages)


def results(messages):
    return [message.text for message in messages if message.role == "tool"]


def steps(*replies, **options):
    """Reply number n on a conversation's turn n, and the last one for ever. A function gets the messages."""

    def model(messages):
        assert_valid(messages)
        client.seen.append(list(messages))
        reply = replies[min(turn(messages), len(replies) - 1)]
        return reply(messages) if callable(reply) else reply

    client = FunctionClient(model, **options)
    client.seen = []
    return client


def echo_results(messages):
    return " | ".join(results(messages))


def assert_valid(messages):
    """Every call is followed at once by its one result, as providers demand."""
    due, ids = [], set()
    for message in messages:
        if message.role == "tool":
            assert due and message.call_id == due.pop(0), "a result without its call"
            continue
        assert not due, "a call without its result"
        due = [each.id for each in message.tool_calls]
        assert len(set(due) - ids) == len(due), "a repeated id"
        ids.update(due)
    assert not due, "a call without its result"


class Gate:
    """A place where a tool or a model stops until the test lets it through."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()
        self.cancelled = asyncio.Event()

    async def __call__(self, *_):
        self.reached.set()
        try:
            await self.opened.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return "through"

    def tool(self, **options):
        @tool(name="gate", **{"effects": "read"} | options)
        async def gate() -> str:
            return await self()

        return gate


def ledger_tool(ledger, **options):
    @tool(**{"effects": "external"} | options)
    async def charge(item: str) -> str:
        """Charge for an item."""
        ledger.append(item)
        return f"charged {item}"

    return charge


@tool(effects="read")
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def stored(team, run_id, *types):
    return [event async for event in team.events(run_id) if not types or event.type in types]
