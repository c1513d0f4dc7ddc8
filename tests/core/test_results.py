"""What a tool returns arrives whole and exact."""

import dataclasses
import io
import json
import sqlite3
from collections import namedtuple
from datetime import date
from decimal import Decimal

import numpy
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as pillow
from pydantic import BaseModel, ConfigDict

from callboard import Image, ToolResult
from callboard.core.tools.results import take_result


def shown(value):
    return json.loads(take_result(value).text)


def rows(query):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    return db.execute(query).fetchall()


@dataclasses.dataclass
class Reading:
    values: object


class Measured(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    values: numpy.ndarray


class Row:
    def __init__(self):
        self.name, self._session = "tea", object()


class Hostile:
    def __str__(self):
        raise RuntimeError("no")


plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("aé\0"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
)


@given(st.lists(plain, max_size=3))
def test_json_arrives_unchanged(value):
    assert shown(value) == value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (numpy.arange(2000).reshape(2, 1000), [list(range(1000)), list(range(1000, 2000))]),
        ([numpy.int64(2**62), numpy.float64(0.1), numpy.bool_(True), numpy.nan], [2**62, 0.1, True, "NaN"]),
        (numpy.array(["2020-01-02T03:04", "NaT"], "datetime64[ns]"), ["2020-01-02T03:04:00.000000000", None]),
        (numpy.array([(1, "a")], [("n", int), ("s", "U1")]), [{"n": 1, "s": "a"}]),
        (
            pandas.DataFrame({"n": [2**60 + 1, 2], "x": [0.5, 1], "on": pandas.to_datetime(["2020-01-02", None])}),
            {"columns": ["n", "x", "on"], "rows": [[2**60 + 1, 0.5, "2020-01-02T00:00:00"], [2, 1.0, None]]},
        ),
        (
            pandas.DataFrame({"k": ["a", "a"], "n": [1, 2]}).groupby("k").sum(),
            {"index_names": ["k"], "index": ["a"], "columns": ["n"], "rows": [[3]]},
        ),
        (pandas.Series([1, None], ["a", "b"], "Int64"), {"a": 1, "b": None}),
        (rows("SELECT 1 AS id, 'tea' AS name"), [{"id": 1, "name": "tea"}]),
        (rows("SELECT 1 AS id, 2 AS id"), [[["id", 1], ["id", 2]]]),
        ([namedtuple("Pair", "x y")(1, 2), Row()], [{"x": 1, "y": 2}, {"name": "tea"}]),
        ([Reading(numpy.ones(2)), Measured(values=numpy.ones(1))], [{"values": [1, 1]}, {"values": [1]}]),
        ({date(2020, 1, 2): Decimal("0.10"), 3: {4}}, {"2020-01-02": "0.10", "3": [4]}),
        ({1: "number", "1": "text"}, [[1, "number"], ["1", "text"]]),
    ],
)
def test_frames_arrays_and_rows_keep_every_value_and_its_name(value, expected):
    assert shown(value) == expected


def test_one_odd_value_loses_nothing_else():
    (looped := []).append(looped)
    result = shown({"order": "A-17", "odd": Hostile(), "loop": looped})
    assert result["order"] == "A-17" and "cannot be shown" in result["odd"] and "holds itself" in result["loop"][0]


def picture(kind, width=4, height=4):
    pillow.new("RGB", (width, height)).save(saved := io.BytesIO(), kind)
    return saved.getvalue()


def test_a_picture_gets_its_real_type_and_keeps_its_bytes():
    assert take_result(Image(data=picture("JPEG"))).images == (Image(data=picture("JPEG"), media_type="image/jpeg"),)
    assert take_result(picture("WEBP")).images[0].media_type == "image/webp"
    assert take_result(Image(data=picture("BMP"), media_type="image/bmp")).images[0].media_type == "image/png"


def test_a_picture_that_is_too_large_is_scaled_and_the_model_is_told():
    result = take_result(picture("PNG", 400, 9000))
    assert pillow.open(io.BytesIO(result.images[0].data)).size == (89, 2000) and "400x9000" in result.text


@pytest.mark.parametrize("data", [b"<html>Not found</html>", picture("PNG", 300, 300)[:-60]])
def test_what_is_no_picture_is_left_out_and_the_rest_is_kept(data):
    result = take_result(ToolResult(text="Two charts", images=[Image(data=data), Image(data=picture("PNG"))]))
    assert len(result.images) == 1 and result.text.startswith("Two charts\n(Picture 1 is left out")
