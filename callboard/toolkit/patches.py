"""What undo keeps of a change: how to make a file's earlier bytes from its later ones.

A patch is a JSON list, packed with zlib. Each item is `[start, length]`, which copies bytes of the later file, or a
string, whose code points are bytes. So it is about as large as the change, and a secret is copied, never stored.
"""

import json
import re
import zlib
from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate


def make_patch(before: bytes, after: bytes, secrets: Collection[bytes] = ()) -> bytes:
    """Each of `secrets` must occur in `after`."""
    hidden = re.compile(b"(%s)" % (b"|".join(map(re.escape, sorted(secrets, key=len, reverse=True))) or b"(?!)"))
    start = _shared(before, after)
    end = len(before) - _shared(before[start:][::-1], after[start:][::-1])
    for found in hidden.finditer(before) if secrets else ():
        start = found.start() if found.start() < start < found.end() else start
        end = found.end() if found.start() < end < found.end() else end
    tail = len(before) - end
    lines = after[start : len(after) - tail].splitlines(keepends=True)
    offsets = dict(zip(lines, accumulate(map(len, lines), initial=start), strict=False))

    items: list[list[int] | bytearray] = [[0, start]]
    for index, part in enumerate(hidden.split(before[start:end])):
        for piece in [part] if index % 2 else part.splitlines(keepends=True):
            last = items[-1]
            if isinstance(last, list) and after.startswith(piece, sum(last)):
                last[1] += len(piece)
            elif index % 2 or piece in offsets:
                items.append([after.index(piece) if index % 2 else offsets[piece], len(piece)])
            elif isinstance(last, bytearray):
                last += piece
            else:
                items.append(bytearray(piece))
    items.append([len(after) - tail, tail])
    plain = [item if isinstance(item, list) else item.decode("latin-1") for item in items]
    return zlib.compress(json.dumps(plain, separators=(",", ":")).encode())


def apply_patch(patch: bytes, after: bytes) -> bytes:
    """Raises ValueError for a damaged patch."""
    try:
        items = json.loads(zlib.decompress(patch))
        return b"".join(
            item.encode("latin-1") if isinstance(item, str) else after[item[0] : sum(item)] for item in items
        )
    except (zlib.error, TypeError, LookupError) as error:
        raise ValueError(error) from None


def _shared(one: bytes, other: bytes) -> int:
    """How many bytes two files start with in common."""
    sizes = range(1, min(len(one), len(other)) + 1)
    return bisect_left(sizes, True, key=lambda size: not other.startswith(memoryview(one)[:size]))
