"""Which files the globs of `grep` and `find` mean."""

import re
from collections.abc import Callable, Iterator, Sequence

from callboard.core.tools.globs import compile_globs, readings
from callboard.errors import Refusal

MOST_STARS = 8
"""Each one multiplies the time that a name which almost matches can take."""


def selector(globs: Sequence[str], start: str) -> Callable[[str], bool]:
    """Whether a file is wanted, by its path from the root or from `start`. A glob with `!` leaves files out."""
    included = _matcher([glob for glob in globs if not glob.startswith("!")] or ["**"], start)
    excluded = _matcher([glob[1:] for glob in globs if glob.startswith("!")], start)
    return lambda path: included(path) and not excluded(path)


def _matcher(globs: Sequence[str], start: str) -> Callable[[str], bool]:
    """As in `.gitignore`, a glob without a slash holds at any depth, and a folder's name covers its files."""
    try:
        placed = [glob for text in globs for glob in _placed(text)]
        # Most globs speak of a file's own name, which is much quicker to match than its whole path.
        by_name = [glob for glob in placed if re.fullmatch(r"\*\*/[^/]*", glob)]
        names = compile_globs((glob.removeprefix("**/") for glob in by_name), ignore_case=True)
        paths = compile_globs((glob for glob in placed if glob not in by_name), ignore_case=True)
    except ValueError as error:
        raise Refusal(f"{error}. Write it like *.py or src/**/*.ts.") from None

    def matches(path: str) -> bool:
        below = path.removeprefix(f"{start}/")
        return bool(names.match(path.rpartition("/")[2]) or paths.match(path) or (below != path and paths.match(below)))

    return matches


def _placed(text: str) -> Iterator[str]:
    if len(re.findall(r"\*+", text)) > MOST_STARS:
        raise ValueError(f"'{text[:200]}' has more than {MOST_STARS} stars")
    for reading in readings(text):
        glob = reading.removeprefix("./").rstrip("/")
        glob = glob.lstrip("/") if "/" in glob else f"**/{glob}"
        yield glob
        if "*" not in glob.rpartition("/")[2]:
            yield f"{glob}/**"
