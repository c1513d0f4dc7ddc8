"""Apple's `.AAE` files, which record the edits made to a photo."""

import contextlib
import json
import plistlib
import zlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from callboard.toolkit.reading.page import WorkspaceMediaMetadata
from callboard.toolkit.reading.source import MIB, ReadSource


def read(source: ReadSource) -> Iterator[str]:
    edits = _edits(source.head(32 * MIB))
    source.media = WorkspaceMediaMetadata("AAE", edits=edits)
    yield "Apple photo edits (AAE). The photo itself is a separate file."
    yield from (f"{key}: {value}" for key, value in edits.items())


def beside(source: ReadSource) -> Iterator[str]:
    """The edits that are kept next to the photo being read."""
    if (data := source.sidecar("aae")) is None or source.media is None:
        return
    name = Path(source.request.sidecars["aae"]).name
    try:
        source.media = replace(source.media, edits=_edits(data))
    except Exception:
        source.warn("corrupt_sidecar", f"The edits in {name} are damaged and were left out.")
        return
    yield f"## Apple edits from {name}, not applied to the picture"
    yield from (f"{key}: {value}" for key, value in source.media.edits.items())


def _edits(data: bytes) -> dict[str, str]:
    fields = plistlib.loads(data.lstrip())
    edits = {str(key): _shown(value) for key, value in fields.items()}
    # Photos stores its adjustments as deflated JSON, or as a property list. Other editors' stay opaque.
    payload = fields.get("adjustmentData", b"")
    with contextlib.suppress(Exception):
        steps = json.loads(zlib.decompressobj(-15).decompress(payload, 4 * MIB))["adjustments"]
        for index, step in enumerate(steps[:50], 1):
            settings = {k: v for k, v in step.get("settings", {}).items() if len(str(v)) < 60}
            state = "" if step.get("enabled", True) else " (off)"
            edits[f"adjustment {index}"] = f"{step['identifier']}{state} {json.dumps(settings)}"[:500]
    with contextlib.suppress(Exception):
        edits |= {str(key): _shown(value) for key, value in list(plistlib.loads(payload).items())[:50]}
    return edits


def _shown(value: Any) -> str:
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, list | dict):
        return f"{len(value):,} items"
    return f"{value.isoformat()}Z" if isinstance(value, datetime) else str(value)[:300]
