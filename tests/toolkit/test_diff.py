import random
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from callboard.errors import Refusal
from callboard.toolkit import create_unified_diff, diff_files
from tests.parts import need

texts = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "é\x0c", "-- x\n", "d\n", "e\n"])).map("".join)


def applied(old, patch, name="file"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        if old is not None:
            path.write_bytes(old)
        command = [need("git", "apt-get install git"), "-c", "core.autocrlf=false", "apply", "--whitespace=nowarn"]
        subprocess.run(command, input=patch.encode(errors="surrogateescape"), cwd=folder, check=True)
        return path.read_bytes() if path.exists() else None


@given(st.none() | texts, st.none() | texts, st.sampled_from(["file", "a b.txt", "naïve.txt"]))
def test_git_applies_every_diff(old, new, name):
    assume(old != new)
    before, after = (None if text is None else text.encode() for text in (old, new))
    assert applied(before, create_unified_diff(old, new, name), name) == after


def test_diff_is_short():
    assert create_unified_diff("a\n", "a\n") == ""
    lines = create_unified_diff("x\ny\n" * 50, "y\n" + "x\ny\n" * 49 + "x\n").splitlines()[2:]
    assert sum(line[0] in "+-" for line in lines) == 2


def test_diff_past_the_limit_of_work_is_still_right():
    pick = random.Random(1).choices
    old, new = ("".join(pick(["a\n", "b\n", "c\n"], k=30_000)) for _ in range(2))
    assert applied(old.encode(), create_unified_diff(old, new)) == new.encode()


def test_limits_on_input_and_output():
    with pytest.raises(Refusal, match="10 MiB"):
        create_unified_diff("x" * (10 * 2**20 + 1), "")
    with pytest.raises(Refusal, match="2 MiB"):
        create_unified_diff("", "x" * 3 * 2**20)


def test_files_in_any_encoding(put):
    old, new = put("old", b"\xe9\r\na\r\n"), put("new", b"\xe9\r\nb")
    assert applied(old.read_bytes(), diff_files(old, new), "old") == new.read_bytes()
    with pytest.raises(Refusal, match="binary"):
        diff_files(old, put("blob", b"\0"))
