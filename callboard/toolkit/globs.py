"""The globs of `grep` and `find`: which files they mean, and how to keep ripgrep away from the rest."""

import contextlib
import os
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path, PurePosixPath

from callboard.errors import Refusal
from callboard.toolkit.process import Child

Run = Callable[[list[str], Callable[[bytes], bool]], Awaitable[Child]]


def selector(globs: Sequence[str], start: str) -> Callable[[str], bool]:
    """Whether a file is wanted, by its path from the root or from `start`. A glob with `!` leaves files out."""
    patterns = [(glob.startswith("!"), _pattern(glob.lstrip("!"))) for glob in globs]

    def wanted(name: str) -> bool:
        spellings = {name, name.removeprefix(f"{start}/")}
        matched = [excludes for excludes, pattern in patterns if any(map(pattern.fullmatch, spellings))]
        return not any(matched) and (bool(matched) or all(excludes for excludes, _ in patterns))

    return wanted


def _pattern(glob: str) -> re.Pattern[str]:
    """A glob as `.gitignore` reads it, with `{a,b}`, in any letter case. It also covers a folder's files."""
    glob = glob.removeprefix("./").rstrip("/")
    tokens = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")"}
    parts, depth = ["" if "/" in glob else "(?:.*/)?"], 0
    for token in re.findall(r"\*\*/|\*\*|\[[^]]+\]|.", re.sub(r"\*{3,}", "**", glob.lstrip("/")), re.S):
        depth += (token == "{") - (token == "}")
        if token.startswith("[") and len(token) > 1:
            parts.append("[" + re.sub("^!", "^", token[1:-1]).replace("\\", "\\\\").replace("[", "\\[") + "]")
        else:
            parts.append("|" if token == "," and depth else tokens.get(token) or re.escape(token))
    try:
        if glob.count("*") > 8:
            raise re.error("it has more than 8 stars")
        return re.compile("".join(parts) + ("" if "*" in glob.rpartition("/")[2] else "(?:/.*)?"), re.I | re.S)
    except re.error as error:
        raise Refusal(f"'{glob}' is no valid glob: {error.msg}. Write it like *.py or src/**/*.ts.") from None


@contextlib.asynccontextmanager
async def narrowing(globs: Sequence[str], run: Run) -> AsyncIterator[list[str]]:
    """Options that spare ripgrep most files outside the globs. Its `--glob` would override `.gitignore`."""
    names = [glob.removeprefix("./").strip("/") for glob in globs if not glob.startswith("!")]
    plain = r"(?a)(?:[\w.*?/ -]|\{[\w.*-]+(?:,[\w.*-]+)*\})+"
    options = ["--glob=!.git", "--glob=!.callboard"]
    if not names or not all(re.fullmatch(plain, n) and not re.search(r"[^/]\*\*|\*\*[^/]", n) for n in names):
        yield options
        return
    names = [re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", n.lower().removeprefix("**/")) for n in names]
    if all("*" in name and "/" not in name and "**" not in name for name in names):
        # A file type is the quicker test, but it sees only a file's own name.
        yield [*options, *(f"--type-add=chosen:{name}" for name in names), "--type=chosen"]
        return
    wide = [f"**/{name}{end}" for name in names for end in ("", "/**") if not (end and "*" in name.rpartition("/")[2])]
    rules = ["*", *await _open_folders(wide, run), *(f"!{glob}" for glob in wide)]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "ignore")).write_text("\n".join([*rules, ".git", ".callboard"]))
        yield [f"--ignore-file={file}"]


async def _open_folders(globs: list[str], run: Run) -> list[str]:
    """Rules that open only the folders with a match. `--glob` finds those quickest, ignored ones among them."""
    listed = bytearray()

    def consume(data: bytes) -> bool:
        listed.extend(data)
        return len(listed) > 64 * 1024

    child = await run(["--files", *(f"--glob={glob}" for glob in globs)], consume)
    if child.satisfied or child.exit_code not in (0, 1):
        return ["!*/"]
    # A name's other characters may mean something in a rule, and a star opens at most a folder too many.
    paths = re.sub(rb"[^\w./\0-]+", b"*", bytes(listed).replace(os.sep.encode(), b"/")).decode().split("\0")
    folders = {
        up for folder in {path.rpartition("/")[0] for path in paths} for up in PurePosixPath(folder, "x").parents
    }
    return [f"!/{folder}/" for folder in folders if folder.name]
