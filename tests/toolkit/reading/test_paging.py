"""The next page goes on from the last. What that costs is measured by benchmarks/read_sizes.py."""

import asyncio
import os
import sys

import pytest

from callboard.toolkit import BoundedWorkspace, Reader

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps no read open")
COUNTING = """
import itertools
openings = itertools.count(1)
def read(source):
    opening = next(openings)
    for line in source.file:
        source.began -= 16 * (line == b"slow\\n")
        yield f"{opening}:{line.decode().strip()}"
"""


@pytest.fixture
def counting(root, put, monkeypatch):
    """A workspace in which each line starts with the number of the opening that it came from."""
    module = f"counting_{root.parent.name}"
    monkeypatch.syspath_prepend(put(f"../{module}.py", COUNTING).resolve().parent)
    return BoundedWorkspace(root, readers=[Reader("counted", lambda head, name: True, f"{module}:read")])


async def test_files_that_are_read_in_turn_are_each_opened_once(counting, put):
    for name in "ab":
        put(name, "".join(f"{name}{n}\n" for n in range(1, 10)))
    turns = [("a", 1), ("b", 1), ("a", 2), ("b", 7), ("a", 1)]
    texts = [(await counting.read(name, start=start, limit=1)).text for name, start in turns]
    assert texts == ["1:a1", "2:b1", "1:a2", "2:b7", "3:a1"]


async def test_file_that_has_changed_is_opened_again(counting, put):
    put("a", "old\nold\n")
    page = await counting.read("a", limit=1)
    put("a", "newer\nnewer\n")
    assert (await counting.read("a", start=page.next)).text == "2:newer"


async def test_far_start_is_reached_in_several_reads(counting, put):
    put("a", "slow\nfast\nslow\ngoal\n")
    pages = [await counting.read("a", start=4) for _ in range(3)]
    assert [(page.text, page.next) for page in pages] == [("", 4), ("", 4), ("1:goal", None)]
    assert [[warning.code for warning in page.warnings] for page in pages] == [["partial"], ["partial"], []]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp932"])
async def test_long_text_gives_the_same_lines_wherever_it_was_read_before(workspace, put, encoding):
    lines = [f"{n} 東京の記録です\r\n" for n in range(60_000)]
    lines[30_000] = "あい" * 300_000 + "。\r\n"
    put("log", "".join(lines).encode(encoding))
    for start in (59_000, 14_000, 60_000, 30_002, 1):
        assert (await workspace.read("log", start=start, limit=1)).text == lines[start - 1]
    assert (await workspace.read("log", start="30001+599999")).text == "い。\r\n"
    pages = await asyncio.gather(*(workspace.read("log", start=start, limit=1) for start in range(40_000, 60_000, 999)))
    assert [page.text for page in pages] == lines[39_999:59_999:999]
    os.utime(put("log", "".join(lines[1:]).encode(encoding)), (0, 0))
    assert (await workspace.read("log", start=59_000, limit=1)).text == lines[59_000]
