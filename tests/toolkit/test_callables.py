"""Whatever Python can call is a tool, and all that its author wrote about it reaches the model."""

import asyncio
import dataclasses
import functools
import itertools
import math
import sqlite3
import threading
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field
from typing_extensions import Doc

from callboard import Agent, ConfigurationError, OutcomeUnknown, Refusal, ToolContext, adapt_tool, define_tool, tool
from callboard.errors import CallboardError
from callboard.guards.host_code import HostCode
from callboard.toolkit import build_tools, generators
from tests.scripts import call, echo_results, steps


async def value_of(made, /, **arguments):
    return await made.execute(made.validate(arguments), ToolContext())


def reading(function):
    return define_tool(function, name="f", effects="read")


def fare(line: str, stops: int) -> str:
    """The fare.

    Args:
        stops: How far.
    """
    return f"{line} {stops}"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@dataclasses.dataclass
class Line:
    name: str = "a name that is nobody's business"

    async def __call__(self, stops: "int") -> str:
        """The fare.

        Args:
            stops: How far.
        """
        return fare(self.name, stops)

    @tool(effects="read", reconcile=lambda self, stops: f"{self.name} was asked")
    def quote(self, stops: Annotated[int, "How far."]) -> str:
        """The fare."""
        return fare(self.name, stops)

    @logged
    def plain(self, stops: Annotated[int, Doc("How far.")], /, *args, **kwargs) -> str:
        """The fare."""
        return fare(self.name, stops)


@pytest.mark.parametrize(
    "made",
    [
        reading(functools.partial(fare, "red")),
        reading(functools.partial(fare, line="red")),
        reading(functools.update_wrapper(functools.partial(fare, "red"), fare)),
        reading(functools.partial(functools.update_wrapper(functools.partial(fare, line="red"), fare))),
        reading(functools.partial(functools.cache(fare), "red")),
        reading(Line("red")),
        reading(functools.partial(Line("red"))),
        reading(Line("red").plain),
        Line("red").quote,
    ],
)
async def test_every_kind_of_callable_offers_its_open_parameters_and_runs(made):
    assert made.definition.description.startswith("The fare.") and "business" not in made.definition.description
    assert made.definition.parameters["properties"] == {"stops": {"type": "integer", "description": "How far."}}
    model = steps(call(made.definition.name, stops=3), echo_results)
    assert (await Agent("a", model, tools=[made]).run("Go")).output == "red 3"


async def test_a_function_written_in_c_is_a_tool_or_says_why_not():
    assert await value_of(define_tool(math.sqrt, effects="read"), x=9) == 3
    with pytest.raises(ConfigurationError, match="Wrap it in a function"):
        define_tool(max, effects="read")


async def test_a_method_belongs_to_its_own_object():
    red, blue = Line("red").quote, Line("blue").quote
    assert (red(1), await value_of(blue, stops=2)) == ("red 1", "blue 2")
    assert await blue.reconcile({"stops": 2}, ToolContext()) == "blue was asked"
    with pytest.raises(ConfigurationError, match="is a method"):
        Agent("a", tools=[Line.quote])


class Stop(TypedDict):
    """A place on a line."""

    name: Annotated[str, "As on the map."]
    onward: NotRequired["list[Stop] | None"]


async def test_a_typed_dict_from_typing_is_checked_at_any_depth():
    def last(route: list[Stop]):
        return route[0]["onward"]

    made = reading(last)
    assert await value_of(made, route=[{"name": "A", "onward": [{"name": "B"}]}]) == [{"name": "B"}]
    assert all(words in str(made.definition.parameters) for words in ("A place on a line.", "As on the map."))
    with pytest.raises(Refusal, match=r"route\.0\.onward\.0\.name"):
        made.validate({"route": [{"name": "A", "onward": [{}]}]})


def test_all_the_words_of_hints_and_docstring_reach_the_model():
    class Box(BaseModel):
        side: Annotated[float, "In metres."]

    def ship(
        box: Box, count: Annotated[int, "Whole boxes.", Field(description="At most ten.")] | None, day=None
    ) -> Annotated[int, "The price in cents."]:
        """Ship boxes.

        Args:
            count: All of one size.
            day (ISO date): When.
            speed: No longer taken.

        Raises:
            ValueError: on Sundays.

        Never ship glass.
        """

    definition = reading(ship).definition
    said = ("In metres", "Whole boxes", "At most ten", "in cents", "one size", "ISO date", "No longer", "Sun", "glass")
    assert [(definition.description + str(definition.parameters)).count(words) for words in said] == [1] * len(said)


def counting():
    yield "one"
    yield {"n": 2}
    return "end"


async def counting_async():
    for item in ("one", {"n": 2}, "end"):
        yield item


async def giving_an_iterator():
    return iter(["one", {"n": 2}, "end"])


@pytest.mark.parametrize(
    "made",
    [
        *map(reading, (counting, counting_async, logged(counting_async), giving_an_iterator)),
        adapt_tool(counting, name="f", parameters={"type": "object"}, effects="read"),
    ],
)
async def test_the_items_of_a_generator_make_up_the_result(made):
    result = await Agent("a", steps(call("f"), echo_results), tools=[made]).run("Go")
    assert result.output.replace(" ", "") == '["one",{"n":2},"end"]'


async def test_a_cursor_is_read_on_the_thread_that_made_it():
    assert await value_of(reading(lambda: sqlite3.connect(":memory:").execute("select 1, 2"))) == [(1, 2)]


@pytest.mark.parametrize(
    ("error", "raised", "says"),
    [(OSError("No stamps"), CallboardError, "No stamps.*to Ann"), (OutcomeUnknown("Lost"), OutcomeUnknown, "^Lost$")],
)
async def test_a_generator_that_fails_says_what_it_had_done(error, raised, says):
    def send():
        yield "to Ann"
        raise error

    with pytest.raises(raised, match=says):
        await value_of(reading(send))


async def test_an_endless_generator_is_stopped(monkeypatch):
    monkeypatch.setattr(generators, "MOST_ITEMS", 100)
    with pytest.raises(CallboardError, match="yields over 100 items"):
        await value_of(reading(lambda: itertools.count()))


async def test_a_cancelled_generator_goes_no_further():
    begun, cancelled, closed, sent = threading.Event(), threading.Event(), threading.Event(), []

    def send():
        try:
            for letter in range(5):
                begun.set()
                cancelled.wait()
                yield sent.append(letter)
        finally:
            closed.set()

    running = asyncio.create_task(value_of(reading(send)))
    await asyncio.to_thread(begun.wait)
    running.cancel()
    await asyncio.wait([running])
    cancelled.set()
    await asyncio.to_thread(closed.wait)
    assert sent == [0]


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("import _helpers", "return _helpers.WORD"),
        ("from . import _helpers", "return _helpers.WORD"),
        ("from ._helpers import WORD", "return WORD"),
        ("", "from _helpers import WORD; return WORD"),
    ],
)
async def test_each_script_imports_the_helpers_beside_it_and_they_are_guarded(top, inside, tmp_path):
    for name in ("north", "south"):
        (folder := tmp_path / name).mkdir()
        (folder / "_words.py").write_text(f"WORD = {name!r}")
        (folder / "_helpers.py").write_text("from _words import WORD")
        (folder / "json.py").write_text("raise SystemExit")
        script = f"import json\nfrom callboard import tool\n{top}\n@tool(effects='read')\ndef {name}():\n    {inside}"
        (folder / "tools.py").write_text(script)
    tools = build_tools(tmp_path, [], scripts=[tmp_path / "north/tools.py", tmp_path / "south/tools.py"])
    assert HostCode(tmp_path).reason(Path(tmp_path / "north/_words.py"))
    assert [await value_of(made) for made in tools] == ["north", "south"]
