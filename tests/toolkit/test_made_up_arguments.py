import pytest
from openpyxl import Workbook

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
    assert text.startswith("Contents of a.txt (the whole file):") and "|one" in text and "|two" in text


async def test_a_range_and_a_long_file_keep_to_their_options(tmp_path):
    (tmp_path / "short.txt").write_text("one\ntwo\nthree\n")
    (tmp_path / "long.txt").write_text("line\n" * 1000)
    assert (await result_of(tmp_path, "read", path="short.txt", start=2, limit=1)).text.count("|") == 1
    assert (await result_of(tmp_path, "read", path="long.txt", limit=2)).text.count("|") == 2
    refused = await result_of(tmp_path, "read", path="long.txt", member="content")
    assert refused.is_error and "without `member`" in refused.text


async def test_unique_old_text_needs_no_anchor(tmp_path):
    (path := tmp_path / "a.ini").write_text("[server]\nport = 1\n")
    await result_of(tmp_path, "edit", path="a.ini", anchor="port=", edits=[{"anchor": "port=", "old": "1", "new": "2"}])
    assert path.read_text() == "[server]\nport = 2\n"


@pytest.mark.parametrize(
    "edit",
    [{"anchor": "FIRST", "old": "x = 1"}, {"anchor": "2-2", "old": "1", "replace_all": True}, {"old": "x", "new": 3.0}],
)
async def test_an_edit_that_could_land_amiss_is_refused(edit, tmp_path):
    (path := tmp_path / "a.ini").write_text(before := "[server]\nx = 1\ny = 1\n")
    first = (await result_of(tmp_path, "read", path="a.ini")).text.splitlines()[1].partition("|")[0]
    edit = {"new": "2"} | {name: first if value == "FIRST" else value for name, value in edit.items()}
    assert (await result_of(tmp_path, "edit", path="a.ini", **edit)).is_error and path.read_text() == before


async def test_lines_that_were_not_shown_do_not_count_as_seen(tmp_path):
    (path := tmp_path / "a.txt").write_text("".join(f"line {n} {'x' * 40}\n" for n in range(1, 81)))

    def peek(_):
        path.write_text(path.read_text().replace("line 11 ", "theirs "))
        return call("read", path="a.txt", limit=1)

    def edit(messages):
        anchors = [line.partition("|")[0] for line in messages[3].text.splitlines()[1:]]
        return call("edit", path="a.txt", anchor=f"{anchors[9]}-{anchors[11]}", new="mine")

    await Agent("a", steps(call("read", path="a.txt"), peek, edit, "done"), tools=build_tools(tmp_path)).run("Go")
    assert "theirs" in path.read_text()


async def test_a_missing_sheet_among_several_is_named(tmp_path):
    (book := Workbook()).create_sheet("2023")
    book.save(tmp_path / "a.xlsx")
    assert "no sheet '2024'" in (await result_of(tmp_path, "read", path="a.xlsx", member="2024")).text


async def test_anchors_are_not_written_to_a_file(tmp_path):
    assert "Leave those out" in (await result_of(tmp_path, "write", path="a.txt", content="1:6f1|one\n2:a66|two")).text


async def test_a_number_is_written_as_text_and_shown_back(tmp_path):
    assert "\n4582\n" in (await result_of(tmp_path, "write", path="code.txt", content=4582)).text
    assert (tmp_path / "code.txt").read_text() == "4582"


@pytest.mark.parametrize("typed", ["10:100|alice\n11:200|bob\n", "id:room|name\n1:6f1|zed\n2:140|yan\n"])
async def test_text_that_only_looks_anchored_is_refused_and_never_altered(typed, tmp_path):
    (path := tmp_path / "a.txt").write_text("one\ntwo\n")
    assert "Leave those out" in (await result_of(tmp_path, "write", path="a.txt", content=typed, overwrite=True)).text
    assert path.read_text() == "one\ntwo\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("typed", "saved"),
    [("1:6f1|one\n2:a66|three\n", "one\nthree\n"), ("1:6f1|one\nthree\n", "one\nthree\n"), ("at\n12:345|x\n",) * 2],
)
async def test_a_file_that_is_rewritten_with_its_anchors_loses_them(typed, saved, encoding, tmp_path):
    (path := tmp_path / "a.txt").write_text("one\ntwo\n", encoding)
    await result_of(tmp_path, "write", path="a.txt", content=typed, overwrite=True)
    assert path.read_text() == saved


@pytest.mark.parametrize(
    ("path", "advice"), [("/path/to/stock.txt", "a path inside it"), ("stock.txt, b.txt", "one path in each call")]
)
async def test_an_invented_path_gets_the_nearest_real_ones(tmp_path, path, advice):
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "stock.txt").write_text("x")
    text = (await result_of(tmp_path, "read", path=path)).text
    assert advice in text and "store/stock.txt" in text
