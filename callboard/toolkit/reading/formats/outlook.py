"""Outlook's .msg files, put into the terms of an e-mail. The numbers are the properties of Microsoft's [MS-OXPROPS]."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from struct import iter_unpack
from typing import Any

from callboard.toolkit.encoding import text_of

PROPERTIES = "__properties_version1.0"
SUBJECT, SENT, BODY, HTML, ROLE, FILE_DATA = 0x0037, 0x0039, 0x1000, 0x1013, 0x0C15, 0x3701
# Of each of these, the first that is there counts.
SENDER_NAME, SENDER_ADDRESS = (0x0C1A, 0x0042), (0x5D01, 0x0C1F, 0x0065)
NAME, ADDRESS, FILE_NAME = (0x3001,), (0x39FE, 0x3003), (0x3707, 0x3704, 0x3001)
ROLES = {1: "To", 2: "Cc", 3: "Bcc"}


class Item:
    """A message, a recipient or an attachment: a folder with a stream for each text, and one for all numbers."""

    def __init__(self, container: Any, folder: Any, path: list[str]) -> None:
        self._container, self._path = container, path
        self._entries = {entry.name: entry for entry in folder.kids}

    def within(self, prefix: str) -> Iterator["Item"]:
        names = sorted(name for name in self._entries if name.startswith(prefix))
        return (Item(self._container, self._entries[name], [*self._path, name]) for name in names)

    def data(self, name: str) -> bytes:
        return bytes(self._container.openstream([*self._path, name]).read()) if name in self._entries else b""

    def text(self, *keys: int) -> str:
        names = ((f"__substg1.0_{key:04X}{kind}", kind) for key in keys for kind in ("001F", "001E", "0102"))
        texts = (text_of(self.data(name), "utf-16-le" if kind == "001F" else None) for name, kind in names)
        return next(filter(None, texts), "").rstrip("\0")

    def number(self, key: int) -> int:
        table = self.data(PROPERTIES)  # Its header has 8, 24 or 32 bytes, which leaves whole records either way.
        return next((value for _, each, value in iter_unpack("<2H4xq", table[len(table) % 16 :]) if each == key), 0)


def as_message(item: Item) -> EmailMessage:
    message = EmailMessage()
    headers = [("From", f"{item.text(*SENDER_NAME)} <{item.text(*SENDER_ADDRESS)}>")]
    for person in item.within("__recip_version1.0_"):
        headers.append((ROLES.get(person.number(ROLE) & 3, "To"), f"{person.text(*NAME)} <{person.text(*ADDRESS)}>"))
    if sent := item.number(SENT):
        headers.append(("Date", str(datetime(1601, 1, 1, tzinfo=UTC) + timedelta(seconds=sent // 10**7))))
    for name, text in [*headers, ("Subject", item.text(SUBJECT))]:
        if text := " ".join(text.removesuffix(" <>").split()):
            message.set_raw(name, text.encode().decode("ascii", "surrogateescape"))
    html = item.text(HTML)
    plain = item.text(BODY) or "[It has no text, or has it only as RTF, which is not read.]"
    message.set_content(html or plain, subtype="html" if html else "plain")
    for file in item.within("__attach_version1.0_"):
        inner = next(file.within(f"__substg1.0_{FILE_DATA:04X}000D"), None)
        if inner and inner.data(PROPERTIES):
            message.add_attachment(as_message(inner), disposition="inline")
        else:
            data, name = file.data(f"__substg1.0_{FILE_DATA:04X}0102"), " ".join(file.text(*FILE_NAME).split())
            message.add_attachment(data, "application", "octet-stream", filename=name or None)
    return message
