import pytest

from callboard import Agent
from callboard.toolkit import build_tools
from tests.scripts import call, steps


async def result_of(folder, name, **arguments):
    model = steps(call(name, **arguments), "done")
    await Agent("a", model, tools=build_tools(folder, [name])).run("Go")
    return model.seen[1][-1]


@pytest.mark.parametrize("junk", [{"member": "content"}, {"start": "A1"}, {"start": 40}, {"limit": 1}, {"limit": 0}])
async def test_a_short_file_comes_whole(junk, tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    text = (await result_of(tmp_path, "read", path="a.txt", **junk)).text
    assert text.startswith("The whole file:") and "|one" in text and "|two" in text


async def test_a_range_and_a_long_file_keep_to_their_options(tmp_path):
    (tmp_path / "short.txt").write_text("one\ntwo\nthree\n")
    (tmp_path / "long.txt").write_text("line\n" * 1000)
    assert (await result_of(tmp_path, "read", path="short.txt", start=2, limit=1)).text.count("|") == 1
    assert (await result_of(tmp_path, "read", path="long.txt", limit=2)).text.count("|") == 2
    refused = await result_of(tmp_path, "read", path="long.txt", member="content")
    assert refused.is_error and "without `member`" in refused.text


@pytest.mark.parametrize("anchor", ["port=", "FIRST"])
async def test_unique_old_text_wins_over_a_wrong_anchor(anchor, tmp_path):
    (path := tmp_path / "a.ini").write_text("[server]\nport = 1\n")
    first = (await result_of(tmp_path, "read", path="a.ini")).text.partition("|")[0]
    anchor = anchor.replace("FIRST", first)
    await result_of(tmp_path, "edit", path="a.ini", anchor=anchor, edits=[{"anchor": anchor, "old": "1", "new": "2"}])
    assert path.read_text() == "[server]\nport = 2\n"


async def test_a_wrong_anchor_chooses_none_of_several_places(tmp_path):
    (path := tmp_path / "a.ini").write_text("[server]\nx = 1\ny = 1\n")
    first = (await result_of(tmp_path, "read", path="a.ini")).text.partition("|")[0]
    refused = await result_of(tmp_path, "edit", path="a.ini", anchor=first, old="= 1", new="= 2")
    assert "not at that anchor" in refused.text and "2" not in path.read_text()


async def test_a_number_is_written_as_text_and_shown_back(tmp_path):
    assert "\n4582\n" in (await result_of(tmp_path, "write", path="code.txt", content=4582)).text
    assert (tmp_path / "code.txt").read_text() == "4582"
