"""The points of an Office chart, each with its label, from the copy of the data that the chart keeps."""

import contextlib
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import NOTHING, is_on

AXES = {"catAx": "category axis: ", "dateAx": "date axis: ", "valAx": "value axis: "}


def kind(chart: Element) -> str:
    """Such as "Chart (bar, line)"."""
    kinds = [each.tag.removesuffix("Chart") for each in chart.iterfind(".//plotArea/*") if each.tag.endswith("Chart")]
    return f"Chart ({', '.join(dict.fromkeys(kinds))})" if kinds else "Chart"


def series(chart: Element) -> Iterator[str]:
    from_1904 = is_on(chart.find("date1904"))
    for each in chart.iter("ser"):
        name = " ".join(part.text or "" for part in each.iterfind("tx//v")) or each.findtext("tx//f", "")
        data = [
            next((part for part in each if part.tag in tags), NOTHING) for tags in (("cat", "xVal"), ("val", "yVal"))
        ]
        yield _line(name, data[0], data[1], next(each.iterfind("bubbleSize"), NOTHING), from_1904)
    # Waterfalls, treemaps and the other kinds since Office 2016 keep their data apart from their series.
    names = {each.find("dataId"): each.findtext("tx//v", "") for each in chart.iter("series")}
    for block in chart.iterfind("chartData/data"):
        name = next((text for key, text in names.items() if key is not None and key.get("val") == block.get("id")), "")
        labels, values = (next(block.iterfind(tag), NOTHING) for tag in ("strDim", "numDim"))
        yield _line(name, labels, values, NOTHING, from_1904)


def _line(name: str, categories: Element, numbers: Element, bubbles: Element, from_1904: bool) -> str:
    values, sizes = _points(numbers, from_1904), _points(bubbles, from_1904)
    # The first level has a label for each point. A label of an outer level holds until its next one.
    inner, *outer = [_points(level, from_1904) for level in categories.findall(".//lvl") or [categories]]
    groups, shown = [""] * len(outer), []
    for index in sorted({*values, *inner}):
        groups = [level.get(index, group) for level, group in zip(outer, groups, strict=True)]
        label = " / ".join([*reversed(groups), inner.get(index, f"point {index + 1}")])
        shown.append(f"{label}={values.get(index, '(none)')}" + (f" (size {sizes[index]})" if index in sizes else ""))
    if not values:  # A program that makes a chart may only say which cells it shows.
        shown = [" by ".join(cells.text or "" for part in (numbers, categories) for cells in part.iter("f"))]
    return f"[Series {name}: {', '.join(shown) or 'no values'}]"


def _points(holder: Element, from_1904: bool) -> dict[int, str]:
    from callboard.toolkit.reading.formats.cell_formats import shown

    code = holder.findtext(".//formatCode") or next((level.get("formatCode") for level in holder.iter("lvl")), None)
    numeric = holder.tag == "numDim" or any(part.tag in ("numRef", "numLit") for part in holder)
    points = {}
    for point in holder.iter("pt"):
        text = point.findtext("v") or point.text or ""
        with contextlib.suppress(ValueError):
            text = shown(float(text), point.get("formatCode") or code or "", from_1904) if numeric else text
        points[int(point.get("idx", 0))] = text
    return points
