"""The ZIP of XML parts that an Office file is. Tags go by local name, so Strict files read the same."""

import posixpath
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, parse

from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import MIB, Unreadable

WHOLE_PART_BYTES = 128 * MIB
BOMB_TAGS = 1_000_000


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
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        # A shape is stored once for new programs and again, as a fallback, for old ones.
        for choice in list(root.iter("AlternateContent")):
            if len(choice) > 1:
                choice[:] = [max(choice, key=lambda branch: any(True for _ in branch.iter("t")))]
        return root

    def links(self, name: str = "") -> dict[str, tuple[str, str]]:
        """What a part points to, by id: the kind of link, and the part or the URL."""
        folder, base = posixpath.split(name)
        listing = posixpath.join(folder, "_rels", f"{base}.rels")
        found = {}
        for link in self.xml(listing) if listing.lower() in self.parts else ():
            target = link.get("Target", "")
            if link.get("TargetMode") != "External":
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
            about = next(map(self.xml, self.linked("", "core-properties")), Element("none"))
        except ParseError:
            about = Element("none")
        return WorkspaceDocumentMetadata(about.findtext("title") or None, about.findtext("creator") or None, **counts)

    def drawn(self, element: Element, links: dict[str, tuple[str, str]]) -> Iterator[str]:
        """The text of a chart or a diagram, which lives in a part of its own."""
        _, part = links.get(attribute(element, "dm") or link_id(element), ("", ""))
        if part.lower() not in self.parts:
            return
        root = self.xml(part)
        words = " | ".join(filter(None, ("".join(t.text or "" for t in p.iter("t")) for p in root.iter("p"))))
        yield f"[{'Chart' if element.tag == 'chart' else 'Diagram'}: {words}]"
        for series in root.iter("ser"):
            name, labels, values = (
                [v.text or "" for tag in tags for v in series.iterfind(f"{tag}//v")]
                for tags in (["tx"], ["cat", "xVal"], ["val", "yVal"])
            )
            points = map("=".join, zip(labels, values, strict=True)) if len(labels) == len(values) else values
            yield f"[Series {' '.join(name)}: {', '.join(points)}]"


def attribute(element: Element | None, name: str) -> str:
    items = () if element is None else element.items()
    return next((value for key, value in items if key.rpartition("}")[2] == name), "")


def link_id(element: Element) -> str:
    return next((value for key, value in element.items() if key.endswith("}id")), "")
