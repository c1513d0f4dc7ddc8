"""Whether anything lies behind a shape on a slide, against which white text would show."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]
"""The left and top edges, the width and the height."""
ANYWHERE: Box = (-1e18, -1e18, math.inf, math.inf)
"""For a background, and for a shape whose place is not known."""
MOST_BACKDROPS = 500


def is_backed(box: Box, backdrops: Sequence[Box]) -> bool:
    left, top, width, height = box
    return len(backdrops) > MOST_BACKDROPS or any(
        x <= left + width and left <= x + across and y <= top + height and top <= y + down
        for x, y, across, down in backdrops
    )
