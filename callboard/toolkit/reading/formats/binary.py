"""A file of no known format: a summary, never its bytes."""

import hashlib
import mimetypes
import re
from collections.abc import Iterator

from callboard.toolkit.reading.source import MIB, ReadSource

LOOKS = {
    rb"\x7fELF": "a Linux program or library",
    rb"MZ": "a Windows program or library",
    rb"\0asm": "WebAssembly",
    rb"7z\xbc\xaf": "a 7-Zip archive",
    rb"Rar!": "a RAR archive",
    rb"\x28\xb5\x2f\xfd": "Zstandard data",
    rb"PAR1": "a Parquet table",
    rb"ID3|OggS|fLaC|RIFF....WAVE": "audio",
    rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI": "video or audio",
}


def read(source: ReadSource) -> Iterator[str]:
    data = source.head(16 * MIB)
    looks = next((what for start, what in LOOKS.items() if re.match(start, data, re.S)), None)
    size = "" if source.size is None else f" of {source.size:,} bytes"
    yield f"A binary file{size}. No reader knows its format, so its content is not shown."
    if looks := looks or mimetypes.guess_type(source.name)[0]:
        yield f"It may be {looks}."
    yield "If it is text, NUL or control characters hid that: give `encoding` to read it."
    yield f"SHA-256{' of the first 16 MiB' * (len(data) == 16 * MIB)}: {hashlib.sha256(data).hexdigest()}"
