"""Agno, the quickest of the other frameworks in memory."""

import json
from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.base import Model
from agno.models.response import ModelResponse


@asynccontextmanager
async def agent(script):
    async def ainvoke(self, messages, **options):
        newest = messages[-1]
        step = await script.model(newest.content if newest.role == "tool" else None)
        if step is None:
            return ModelResponse(role="assistant", content="done")
        wanted = {"type": "function", "id": step.id, "function": {"arguments": json.dumps(step.args), "name": "add"}}
        return ModelResponse(role="assistant", tool_calls=[wanted])

    scripted = type("Scripted", (Model,), dict.fromkeys(Model.__abstractmethods__) | {"ainvoke": ainvoke})
    counter = Agent(model=scripted(id="scripted"), tools=[script.tool()], telemetry=False)

    async def run(name):
        return (await counter.arun("count", session_id=name)).content

    yield run
