"""Pictures and documents that come with a message, made fit for any model."""

import os
from collections.abc import Sequence
from pathlib import Path

from callboard import threads
from callboard.core.ports.content import content_uri
from callboard.core.redaction import Redactor
from callboard.core.tools.pictures import take_picture
from callboard.errors import CallboardError, ConfigurationError, Refusal
from callboard.messages.chat import Attachment, Image
from callboard.toolkit.workspace import BoundedWorkspace

MOST = 20
SHOWN = 128 * 1024
"""Characters of a document that its message holds. The rest is read from the content store."""
LONGEST = 8 * 1024 * 1024


async def take_attachments(given: Sequence[Path | Image], redactor: Redactor) -> list[tuple[Attachment, bytes]]:
    """Each with the bytes for the content store."""
    if not isinstance(given, Sequence) or isinstance(given, str) or len(given) > MOST:
        raise ConfigurationError(f"attachments is a list of up to {MOST} paths and images.")
    taken = []
    for number, item in enumerate(given, 1):
        # Text is never taken for a path, since it may come from the very user who is chatting.
        if not isinstance(item, Image | os.PathLike):
            raise ConfigurationError(f"An attachment is a Path or an Image; got {type(item).__name__}.")
        name = f"picture {number}" if isinstance(item, Image) else redactor.text(Path(item).name)
        try:
            if isinstance(item, Image):
                taken.append(await _picture(name, item.data))
            else:
                taken += await _file(name, Path(item), redactor)
        except CallboardError as error:
            raise Refusal(f"The attachment '{name}' cannot be used: {error}") from None
    return taken


async def _picture(name: str, data: bytes) -> tuple[Attachment, bytes]:
    image, note = await threads.call(take_picture, data)
    return Attachment(name=name, uri=content_uri(image.data), media_type=image.media_type, text=note), image.data


async def _file(name: str, path: Path, redactor: Redactor) -> list[tuple[Attachment, bytes]]:
    """A document goes through `read`, so every model can take it."""
    place = Path(await threads.call(os.path.realpath, path))
    workspace = BoundedWorkspace(place.parent)
    pages = [await workspace.read(str(place))]
    if pages[0].kind == "image" and pages[0].picture:
        return [await _picture(name, pages[0].picture)]
    size = len(pages[0].text)
    while pages[-1].next is not None:
        pages.append(await workspace.read(str(place), start=pages[-1].next))
        if (size := size + len(pages[-1].text)) > LONGEST:
            raise Refusal(
                f"its text is longer than {LONGEST:,} characters. Give the agent a workspace with it instead."
            )
    warnings = dict.fromkeys(f"[{warning.message}]" for page in pages for warning in page.warnings)
    text = redactor.text("\n".join([*warnings, *(page.text.removesuffix("\n") for page in pages)]))
    uri, shown = content_uri(text.encode()), text[:SHOWN]
    if len(text) > SHOWN:
        way_on = f'read_resource(uri="{uri}", offset={len(shown.encode())})'
        shown += f"\n[... {len(text):,} characters in all. To read on, call {way_on} ...]"
    document = Attachment(name=name, uri=uri, text=f"[The attached file {name}:]\n{shown}"), text.encode()
    # A scan has no text, but its page is a picture.
    return [document, *[await _picture(name, page.picture) for page in pages[:MOST] if page.picture]]
