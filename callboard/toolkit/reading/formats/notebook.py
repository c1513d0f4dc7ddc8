"""A Jupyter notebook: each cell with its outputs. Pictures are only named."""

import json
import re
from collections.abc import Iterator
from typing import Any

from callboard.toolkit.reading.formats import html, text
from callboard.toolkit.reading.page import WorkspaceFileKind
from callboard.toolkit.reading.source import Piece, ReadSource

COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
INLINE_PICTURE = re.compile(r"(data:[\w/+.-]+;base64,)[\w+/=]{200,}")


def read(source: ReadSource) -> Iterator[Piece]:
    try:
        book = json.loads(source.head(-1))
        cells = book["cells"] if "cells" in book else [cell for sheet in book["worksheets"] for cell in sheet["cells"]]
    except (ValueError, KeyError, TypeError) as error:
        source.kind = WorkspaceFileKind.TEXT
        source.warn("corrupt", f"It is no valid notebook ({error}), so it is shown as stored.")
        yield from text.read(source)
        return
    yield f'Notebook of {len(cells)} cells. To edit it, read its JSON as stored with encoding="utf-8".'
    for number, cell in enumerate(cells, 1):
        count = cell.get("execution_count")
        yield f"## Cell {number}: {cell.get('cell_type')}" + f", run as [{count}]" * (count is not None)
        yield from INLINE_PICTURE.sub(r"\1...", _text(cell.get("source", cell.get("input")))).splitlines()
        yield from (f"[Picture: {name}]" for name in cell.get("attachments") or ())
        for output in cell.get("outputs") or ():
            yield f"[Output{': ' + output['name'] if output.get('name') == 'stderr' else ''}]"
            yield from _output(output)


def _output(output: dict[str, Any]) -> Iterator[str]:
    data = output.get("data", {})
    yield from (f"[Picture: {kind}]" for kind in data if kind.startswith("image/"))
    plain = _text(data.get("text/markdown") or data.get("text/plain") or output.get("text"))
    if "ename" in output:
        plain = "\n".join(output.get("traceback") or [f"{output['ename']}: {output.get('evalue')}"])
    # Where a notebook shows HTML or a formula, its plain text is often only the name of a Python object.
    if "text/html" in data and (lines := html.lines_of(_text(data["text/html"]))):
        yield from lines
    else:
        yield from COLOURS.sub("", _text(data.get("text/latex")) or plain).splitlines()
    yield from (json.dumps(data[kind], ensure_ascii=False) for kind in data if kind == "application/json")


def _text(stored: str | list[str] | None) -> str:
    return "".join(stored or "")
