"""An e-mail or a mailbox: decoded headers and bodies, and the names of the attachments, which are members."""

import email.policy
import io
import mimetypes
import re
from collections.abc import Iterable, Iterator
from email.message import MIMEPart

from callboard.toolkit.encoding import labelled, text_of
from callboard.toolkit.reading.formats import html, members
from callboard.toolkit.reading.notation import attachment
from callboard.toolkit.reading.source import Piece, ReadSource

HEADERS = ("From", "To", "Cc", "Bcc", "Reply-To", "Date", "Subject")


def read(source: ReadSource) -> Iterator[Piece]:
    data = source.head(-1).removeprefix(b"\xef\xbb\xbf")
    stored = re.split(rb"(?m)^From \S+ .*\d\d:\d\d.*\n", data)[1:] if data.startswith(b"From ") else []
    messages = (email.message_from_bytes(each, policy=email.policy.default) for each in stored or [data])
    return render(source, messages, len(stored))


def render(source: ReadSource, messages: Iterable[MIMEPart], total: int = 1) -> Iterator[Piece]:
    files = Attachments()
    for number, message in enumerate(messages, 1):
        lines = list(_message(message, files))
        if not source.member:
            yield from [f"## Message {number} of {total}"] * (total > 1) + lines
    if source.member:
        name, rest = members.find(source.member, files)
        data = _bytes(files[name])
        yield from members.read_inside(source, io.BytesIO(data), name, len(data), rest)


class Attachments(dict[str, MIMEPart]):
    def add(self, part: MIMEPart) -> str:
        name = part.get_filename() or f"attachment{mimetypes.guess_extension(part.get_content_type()) or ''}"
        name = members.unused_name(name, self)
        self[name] = part
        return attachment(name, len(_bytes(part)))


def _message(message: MIMEPart, files: Attachments) -> Iterator[str]:
    for name, text in message.raw_items():
        if name.title() in HEADERS:
            # Some programs write bytes into a header without saying which encoding they have.
            text = text if text.isascii() else text_of(text.encode("ascii", "surrogateescape"))
            yield f"{name.title()}: {_header(text)}"
    yield ""
    yield from _part(message, files)


def _header(text: str) -> str:
    """As a subject is decoded. The parser for addresses would drop one that is malformed."""
    return str(email.policy.default.header_fetch_parse("Subject", text))


def _part(part: MIMEPart, files: Attachments) -> Iterator[str]:
    kind = part.get_content_type()
    if part.is_attachment() or (part.get_filename() and not part.is_multipart()):
        yield files.add(part)
    elif kind == "message/rfc822":
        yield "## Forwarded message"
        yield from _message(part.get_content(), files)
    elif part.is_multipart():
        inner = list(part.iter_parts())
        # Alternatives say the same, and the last is the one that the author saw.
        bodies = [
            each for each in inner if each.get_content_type().startswith(("text/plain", "text/html", "multipart"))
        ]
        for each in inner:
            if kind != "multipart/alternative" or each not in bodies[:-1]:
                yield from _part(each, files)
    elif kind in ("text/plain", "text/html"):
        text = text_of(_bytes(part), labelled(part.get_content_charset()))
        yield from html.lines_of(text) if kind == "text/html" else text.splitlines()
    else:
        yield files.add(part)


def _bytes(part: MIMEPart) -> bytes:
    if part.get_content_type() == "message/rfc822":
        return bytes(part.get_content())
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else bytes(part)
