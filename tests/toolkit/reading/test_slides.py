from datetime import date

import pptx
import pytest
from pptx.oxml.ns import qn

from tests.toolkit.reading.samples import SAVED, chart, deck, saved, show


@pytest.mark.parametrize("format", ["pptx", "odp"])
async def test_slide_reads_the_same_in_every_format(workspace, put, format):
    put("a", show() if format == "pptx" else (SAVED / "show.odp").read_bytes())
    assert (await workspace.read("a")).text.splitlines()[1:] == [
        "10⁹ at 2 Ω more <https://example.com/more>",
        *("c) Plan", "d) ~~Build~~", "| East | 1 |", "| [merged: East] | 2 |"),
    ]


@pytest.mark.parametrize(
    ("categories", "values", "points"),
    [
        (["Jan", "Feb", "007"], [0.1, None, 0.255], "Jan=10%, Feb=(none), 007=25.5%"),
        ([date(2026, 1, 5), date(2026, 1, 12)], [1, 2], "2026-01-05=100%, 2026-01-12=200%"),
        ({"2025": ["Q3", "Q4"], "2026": ["Q1"]}, [0, 1, 0], "2025 / Q3=0%, 2025 / Q4=100%, 2026 / Q1=0%"),
    ],
)
async def test_each_point_of_a_chart_keeps_its_label(workspace, put, categories, values, points):
    put("a.pptx", chart(categories, values, "0%"))
    assert (await workspace.read("a.pptx")).text.splitlines()[-1] == f"[Series Share: {points}]"


async def test_hidden_shape_is_marked(workspace, put):
    def fill(shapes):
        shapes.add_textbox(0, 0, 9, 9).text = "Shown"
        (box := shapes.add_textbox(0, 0, 9, 9)).text = "Draft"
        box._element.nvSpPr.cNvPr.set("hidden", "1")

    put("a.pptx", deck(fill))
    assert (await workspace.read("a.pptx")).text.splitlines()[1:] == ["Shown", "[hidden: Draft]"]


async def test_chart_says_its_kind_and_what_each_axis_measures(workspace, put):
    def fill(shapes):
        data = pptx.chart.data.CategoryChartData()
        data.categories = ["May"]
        data.add_series("Ore", [3])
        drawn = shapes.add_chart(pptx.enum.chart.XL_CHART_TYPE.LINE, 0, 0, 9, 9, data).chart
        drawn.chart_title.text_frame.text, drawn.value_axis.axis_title.text_frame.text = "Output", "tonnes"

    put("a.pptx", deck(fill))
    assert (await workspace.read("a.pptx")).text.splitlines()[1] == "[Chart (line): Output | value axis: tonnes]"


@pytest.mark.parametrize(("numbered", "items"), [(False, ["- Cut", "- Weld"]), (True, ["1. Cut", "2. Weld"])])
async def test_list_has_the_bullets_or_numbers_of_its_layout(workspace, put, numbered, items):
    slides = pptx.Presentation()
    layout = slides.slide_layouts[1]
    if numbered:
        style = next(layout.placeholders[1]._element.iter(qn("a:lstStyle")))
        style.append(level := style.makeelement(qn("a:lvl1pPr")))
        level.append(style.makeelement(qn("a:buAutoNum"), type="arabicPeriod"))
    title, body = slides.slides.add_slide(layout).placeholders
    title.text, body.text = "Steps", "Cut\nWeld"
    put("a.pptx", saved(slides.save))
    assert (await workspace.read("a.pptx")).text.splitlines()[1:] == ["Steps", *items]
