import datetime
import enum
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from callboard import (
    Agent,
    AgentTeam,
    ConfigurationError,
    Refusal,
    Tool,
    ToolContext,
    ToolDefinition,
    ToolEffectDeclaration,
    ToolRegistry,
    adapt_tool,
    define_tool,
    tool,
)
from tests.scripts import add, call, echo_results, steps


class Colour(enum.Enum):
    RED = "red"


class Item(BaseModel):
    due: datetime.date


@pytest.mark.parametrize(
    "docstring",
    [
        "Order.\n\nArgs:\n    count: How\n        many.",
        "Order.\n\nParameters\n----------\ncount : int\n    How many.",
        "Order.\n\n:param count: How many.",
    ],
)
def test_the_schema_comes_from_hints_and_the_docstring(docstring):
    def order(
        count: Annotated[int, Field(gt=0)], item: "Item", context: "ToolContext[int]", schema: Colour = Colour.RED
    ):
        pass

    order.__doc__ = docstring
    made = define_tool(order, effects="read")
    schema = made.definition.parameters
    assert (made.definition.description, schema["required"]) == ("Order.", ["count", "item"])
    assert schema["properties"]["count"] == {"type": "integer", "exclusiveMinimum": 0, "description": "How many."}
    assert made.validate({"count": "2", "item": {"due": "2026-01-02"}}) == {
        "count": 2,
        "item": Item(due=datetime.date(2026, 1, 2)),
        "schema": Colour.RED,
    }


def plain(x: int):
    return x


def opaque(x: Tool):
    pass


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        (lambda: tool(plain), "declares no effects"),
        (lambda: tool()(plain), "declares no effects"),
        (lambda: tool("read"), "keywords only"),
        (lambda: define_tool(plain, effects=[]), "declares no effects"),
        (lambda: define_tool(plain, effects="reed"), "one or more of read"),
        (lambda: define_tool(plain, effects="read", name="bash"), "built-in"),
        (lambda: define_tool(plain, effects="read", name="a.b"), "1 to 64"),
        (lambda: define_tool(plain, effects="read", timeout=None), "finite timeout"),
        (lambda: define_tool(plain, effects=ToolEffectDeclaration("read", paths="y")), "no such argument"),
        (lambda: define_tool(lambda *x: x, effects="read", name="f"), "named parameters"),
        (lambda: define_tool(opaque, effects="read"), "JSON cannot hold"),
        (lambda: adapt_tool(plain, name="f", parameters={"type": "object"}), "declares no effects"),
        (lambda: adapt_tool(plain, name="f", parameters={"type": 3}, effects="read"), "invalid JSON Schema"),
        (lambda: ToolRegistry([add, add]), "Two tools are named 'add'"),
        (lambda: Agent("a", tools=[add, [add]]), "Two tools are named 'add'"),
        (lambda: Agent("a", tools=[plain]), "'plain' is not a tool"),
        (lambda: Agent("a", tools=[add, Agent("add")]), "cannot be a tool"),
        (lambda: AgentTeam([Agent("a"), Agent("a")]), "Two agents"),
        (lambda: AgentTeam([]), "one or more agents"),
    ],
)
def test_a_bad_definition_fails_at_once(define, cause):
    with pytest.raises(ConfigurationError, match=cause):
        define()


class Doubler(Tool):
    definition = ToolDefinition(name="f", parameters={"type": "object", "required": ["x"]}, effects="read")

    async def execute(self, arguments, context):
        return arguments["x"] * 2


SCHEMA = {"name": "f", "parameters": {"type": "object", "properties": {"x": {}}, "required": ["x"]}, "effects": "read"}


@pytest.mark.parametrize(
    "made",
    [
        Doubler(),
        adapt_tool(lambda x: x * 2, **SCHEMA),
        adapt_tool(lambda **given: given["x"] * 2, **SCHEMA),
        adapt_tool(lambda arguments, context: arguments["x"] * len([context.run_id] * 2), **SCHEMA),
        define_tool(partial(lambda x, by: x * by, by=2), name="f", effects="read"),
    ],
)
async def test_every_form_of_tool_is_validated_and_run(made):
    result = await Agent("a", steps([call("f", x=21), call("f")], echo_results), tools=[made]).run("Go")
    assert result.output.startswith("42 | Invalid arguments for 'f'.")


def test_a_tool_is_still_its_function_and_refuses_bad_arguments_directly():
    made = define_tool(plain, effects="read")
    assert made(3) == 3
    with pytest.raises(Refusal, match="x: Field required"):
        made.validate({})
