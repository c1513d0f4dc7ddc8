"""Arguments whose meaning is clear, and docstrings that lose no word."""

import json
import re
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from callboard import Agent, Policy, Refusal, Rule, adapt_tool, define_tool
from callboard.core.tools.arguments import clarified
from callboard.core.tools.docstrings import split_docstring
from tests.scripts import call, echo_results, steps


class Place(BaseModel):
    code: str
    near: "list[Place]" = []


def book(
    seats: list[int] | None = None,
    to: Place | None = None,
    note: str = "none",
    level: Literal[1, 2] = 1,
    either: str | list[str] = "",
    pair: tuple[str, bool] = ("", False),
    limit: int | None = 5,
):
    pass


TYPED = define_tool(book, effects="read")
BY_SCHEMA = adapt_tool(book, name="book", parameters=TYPED.definition.parameters, effects="read")
each_kind = pytest.mark.parametrize("made", [TYPED, BY_SCHEMA], ids=["typed", "by schema"])


@each_kind
@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"seats": '[1, "2"]'}, {"seats": [1, 2]}),
        ({"to": '{"code": 150, "near": "[{\\"code\\": 7}]"}'}, {"to": {"code": "150", "near": [{"code": "7"}]}}),
        ({"note": None, "limit": None}, {"limit": None}),
        ({"level": "2", "note": "[1]", "either": '["a"]'}, {"level": 2, "note": "[1]", "either": '["a"]'}),
        ({"pair": [7, "True"]}, {"pair": ["7", True]}),
    ],
)
def test_an_argument_with_one_possible_meaning_is_accepted(made, sent, meant):
    assert made.validate(sent) == made.validate(meant)


@each_kind
@pytest.mark.parametrize(
    "sent",
    [{"note": 3.10}, {"note": True}, {"seats": "1, 2"}, {"seats": "[1e999]"}, {"to": {"code": None}}, {"nope": None}],
)
def test_an_argument_that_could_mean_several_things_is_refused(made, sent):
    with pytest.raises(Refusal, match=next(iter(sent))):
        made.validate(sent)


@pytest.mark.parametrize("is_typed", [True, False])
async def test_the_policy_judges_paths_that_were_sent_as_json_text(is_typed, tmp_path):
    def show(files: list[Path]):
        return [Path(tmp_path, file).read_text() for file in files]

    made = define_tool(show, effects="read")
    made = made if is_typed else adapt_tool(show, name="show", parameters=made.definition.parameters, effects="read")
    for name in ("open.txt", "closed.txt"):
        (tmp_path / name).write_text(f"Inside {name}")
    calls = [call("show", files=json.dumps([name])) for name in ("open.txt", "closed.txt")]
    agent = Agent("a", steps(calls, echo_results), tools=[made])
    result = await agent.run("Go", work_dir=tmp_path, policy=Policy(deny=[Rule(path="closed.txt")]))
    assert "Inside open.txt" in result.output and "Inside closed.txt" not in result.output
    assert "Denied by the policy" in result.output


SCALARS = st.none() | st.booleans() | st.integers() | st.sampled_from(["1", "[1]", "{}", "null", "x", '"1"'])
NAMES = st.sampled_from([*TYPED.definition.parameters["properties"], "code", "near"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2))


@given(st.dictionaries(NAMES, VALUES, max_size=2))
def test_valid_arguments_are_left_as_they_are(sent):
    meant = clarified(sent, BY_SCHEMA.definition.parameters)
    assert meant == sent or not BY_SCHEMA._schema.is_valid(sent)


def test_a_schema_that_refers_to_itself_ends():
    assert clarified({"a": "1"}, {"anyOf": [{"$ref": "#"}, {"properties": {"a": {"type": "integer"}}}]}) == {"a": 1}


LINES = ["Args:", "Parameters", "-----", "Returns:", "", "a: @", "b (@): @", "a : @", "b", ":param @ a: @", "c: @", "@"]


@given(st.lists(st.tuples(st.sampled_from(["", "  ", "    "]), st.sampled_from([*LINES, ":type b: @"]))))
def test_every_word_of_a_docstring_is_kept_once(lines):
    numbers = iter(range(10_000))
    docstring = re.sub("@", lambda _: f"w{next(numbers)}", "\n".join(map("".join, lines)))
    text, notes = split_docstring(docstring, ["a", "b"])
    assert sorted(re.findall(r"w\d+", f"{text} {notes}")) == sorted(re.findall(r"w\d+", docstring))
