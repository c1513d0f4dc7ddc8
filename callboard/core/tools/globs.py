"""The one glob dialect of rules, secrets' names, `find` and `grep`. It is wcmatch's.

`*` and `?` stay inside one name, `**` stands for any number of folders, `[ab]` for one of some characters and
`{a,b}` for alternatives. A name that starts with a dot is matched like any other.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

WILDCARD = re.compile(r"[*?\[{]")


def compile_globs(globs: Iterable[str], *, ignore_case: bool) -> re.Pattern[str]:
    """A pattern whose `match` accepts a path, written with slashes, if any of the globs does."""
    expressions = [expression for glob in dict.fromkeys(globs) for expression in _translate(glob)]
    return re.compile("|".join(expressions) or "(?!)", re.IGNORECASE if ignore_case else 0)


def name_matches(glob: str, name: str, *, ignore_case: bool = False) -> bool:
    return bool(_name_pattern(glob, ignore_case).match(name))


def readings(text: str) -> list[str]:
    """The globs that someone may mean by `text`, since `app/[id]/page.tsx` is a real path as well as a glob."""
    glob = re.sub(r"\{[^{}]*\}", lambda found: re.sub(r",\s+", ",", found[0]), text.replace("\\", "/"))
    return list(dict.fromkeys([glob, glob.replace("[", r"\["), escape(text)]))


def escape(text: str) -> str:
    from wcmatch import glob

    return glob.escape(text, unix=True)


@lru_cache(maxsize=1024)
def _name_pattern(glob: str, ignore_case: bool) -> re.Pattern[str]:
    return compile_globs(readings(glob), ignore_case=ignore_case)


def _translate(text: str) -> list[str]:
    from wcmatch import glob

    try:
        return glob.translate(text, flags=glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.FORCEUNIX)[0]
    except Exception as error:  # wcmatch does not export the error for too many alternatives.
        raise ValueError(f"'{text[:200]}' is no usable glob: {error}") from None
