"""The ZIP of XML parts that an Office file is. Tags go by local name, so Strict files read the same."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, fromstring, iterparse, parse

from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import MIB, Unreadable

WHOLE_PART_BYTES = 128 * MIB
BOMB_TAGS = 1_000_000
NOTHING = Element("")
"""Stands for an element that is absent: it has no children and no attributes."""
Links = dict[str, tuple[str, str]]
"""What a part points to, by id: the kind of link, and the part or the URL."""


def is_bomb(packed: int, unpacked: int) -> bool:
    """Real files shrink by tens of times; only a bomb is both large and shrunk by hundreds."""
    return unpacked > 64 * MIB and unpacked > 200 * packed


class Package:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.parts = {info.filename.replace("\\", "/").lower(): info for info in archive.infolist()}

    def open(self, name: str) -> IO[bytes]:
        info = self.parts[name.lower()]
        if is_bomb(info.compress_size, info.file_size) or self._is_all_tags(info):
            raise Unreadable("too_large", f"Its part {name} unpacks to {info.file_size:,} bytes, like a bomb.")
        with self.archive.open(info) as part:
            if b"<!ENTITY" in part.read(65536).replace(b"\0", b""):
                raise Unreadable("corrupt", f"Its part {name} declares XML entities, as a bomb does.")
        return self.archive.open(info)

    def _is_all_tags(self, info: zipfile.ZipInfo) -> bool:
        """A bomb of modest size: parsing costs by the tag, not by the byte."""
        if info.file_size <= max(200 * info.compress_size, 3 * BOMB_TAGS):
            return False
        with self.archive.open(info) as part:
            return sum(chunk.count(b"/") for chunk in iter(lambda: part.read(MIB), b"")) > BOMB_TAGS

    def xml(self, name: str) -> Element:
        if self.parts[name.lower()].file_size > WHOLE_PART_BYTES:
            raise Unreadable("too_large", f"Its part {name} unpacks to over 128 MiB. Split the document.")
        with self.open(name) as part:
            root = parse(part).getroot()
        return _simplified(root)

    def stream(self, name: str, *tags: str) -> Iterator[Element]:
        """The outermost elements with these tags, one at a time, so that a part of any size takes little memory."""
        return (element for _, element in self.stream_within(name, "", *tags))

    def stream_within(self, name: str, holder: str, *tags: str) -> Iterator[tuple[Element, Element]]:
        """Like `stream`, each with the last element around it that has the tag `holder`."""
        parents, wanted, around = [Element("")], None, NOTHING
        with self.open(name) as part:
            for event, element in iterparse(part, ("start", "end")):
                if wanted is not None:
                    if element is wanted:
                        yield around, _simplified(element)
                        parents[-1].remove(element)
                        wanted = None
                elif event == "end":
                    parents.pop()
                elif (tag := _local(element.tag)) in tags:
                    wanted = element
                else:
                    parents.append(element)
                    around = element if tag == holder else around

    def chunks(self, name: str) -> Iterator[bytes]:
        """A part's bytes, cut between tags. Searching them is many times faster than parsing them."""
        with self.open(name) as part:
            rest = b""
            while data := part.read(MIB):
                whole, mark, cut = data.rpartition(b"<")
                if mark:
                    yield rest + whole
                rest = mark + cut if mark else rest + data
            yield rest

    def xml_without(self, name: str, tag: str) -> Element:
        """A part without the content of one large element."""
        edge, kept, inside = re.compile(rb"</?(?:\w+:)?%s(?:\s[^>]*)?(?<!/)>" % tag.encode()), [], False
        for chunk in self.chunks(name):
            for place, piece in enumerate(edge.split(chunk) if tag.encode() in chunk else [chunk]):
                inside ^= bool(place)
                kept += [] if inside else [piece]
        return NOTHING if inside else _simplified(fromstring(b"".join(kept)))

    def first(self, name: str, kind: str) -> Element:
        """The first part of this kind that a part points to."""
        return next(map(self.xml, self.linked(name, kind)), NOTHING)

    def links(self, name: str = "") -> Links:
        folder, base = posixpath.split(name)
        listing = posixpath.join(folder, "_rels", f"{base}.rels")
        found = {}
        for link in self.xml(listing) if listing.lower() in self.parts else ():
            target = link.get("Target", "")
            if link.get("TargetMode") != "External" and not target.startswith("#"):
                target = posixpath.normpath(posixpath.join(folder, unquote(target))).lstrip("/")
            found[link.get("Id", "")] = (link.get("Type", "").rpartition("/")[2], target)
        return found

    def linked(self, name: str, kind: str) -> list[str]:
        return [part for found, part in self.links(name).values() if found == kind and part.lower() in self.parts]

    @property
    def main(self) -> str:
        usual = [
            name for name in ("word/document.xml", "ppt/presentation.xml", "xl/workbook.xml") if name in self.parts
        ]
        return next(iter(self.linked("", "officeDocument") + usual), "")

    def metadata(self, **counts: Any) -> WorkspaceDocumentMetadata:
        try:
            about = self.first("", "core-properties")
        except ParseError:
            about = NOTHING
        return WorkspaceDocumentMetadata(about.findtext("title") or None, about.findtext("creator") or None, **counts)


@lru_cache(maxsize=4096)
def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _simplified(root: Element) -> Element:
    for element in root.iter():
        element.tag = _local(element.tag)
    # A shape is stored once for new programs and again, as a fallback, for old ones.
    for choice in list(root.iter("AlternateContent")):
        if len(choice) > 1:
            choice[:] = [max(choice, key=lambda branch: any(each.tag in ("t", "chart") for each in branch.iter()))]
    return root


def attribute(element: Element | None, name: str) -> str:
    for key, text in () if element is None else element.items():
        if _local(key) == name:
            return text
    return ""


def value(parent: Element, path: str) -> str:
    """Office stores most settings as an element with the one attribute `val`."""
    return attribute(parent.find(path), "val")


def is_on(setting: Element | None) -> bool:
    return setting is not None and attribute(setting, "val") not in ("0", "false", "off")


def link_id(element: Element) -> str:
    return next((text for key, text in element.items() if key.endswith("}id")), "")
