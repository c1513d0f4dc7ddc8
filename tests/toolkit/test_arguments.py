import pytest
from openpyxl import Workbook

from callboard import Agent, Refusal, ToolContext
from callboard.toolkit import ResourceReaderExecutor, ToolDiscoveryExecutor, build_tools
from tests.scripts import call, steps


async def result_of(folder, name, **arguments):
    model = steps(call(name, **arguments), "done")
    await Agent("a", model, tools=build_tools(folder, [name])).run("Go")
    return model.seen[1][-1]


def test_every_argument_is_listed_and_described(tmp_path):
    for tool in [*build_tools(tmp_path), ResourceReaderExecutor(), ToolDiscoveryExecutor()]:
        schema = tool.definition.parameters
        assert schema["additionalProperties"] is False
        assert all(field["description"] for field in schema["properties"].values())


def test_arguments_whose_meaning_is_clear_are_accepted(tools):
    given = {"pattern": 404, "context": "3", "literal": "true", "glob": None}
    assert tools["grep"].validate(given) == {"pattern": "404", "context": 3, "literal": True}
    edits = tools["edit"].validate({"path": "a", "edits": '[{"old": 1, "new": "2", "anchor": null}]'})["edits"]
    assert edits == [{"old": "1", "new": "2"}]
    with pytest.raises(Refusal, match=r"lines: .* It takes: path, start"):
        tools["read"].validate({"path": "a", "lines": 3})


async def test_a_short_file_keeps_to_its_options(tmp_path):
    (tmp_path / "short.txt").write_text("one\ntwo\nthree\n")
    assert (await result_of(tmp_path, "read", path="short.txt", limit=2)).text.count("|") == 2
    assert "without `member`" in (await result_of(tmp_path, "read", path="short.txt", member="content")).text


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


@pytest.mark.parametrize("typed", ["10:100|alice\n11:200|bob\n", "id:room|name\n1:140|zed\n"])
async def test_text_that_only_looks_anchored_is_saved_as_it_was_sent(typed, put, call):
    path, context = put("a.txt", "one\ntwo\n"), ToolContext()
    await call("read", context, path="a.txt")
    await call("write", context, path="a.txt", content=typed, overwrite=True)
    assert path.read_text() == typed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write", {"content": "1:6f1|one\nthree\n", "overwrite": True}),
        ("edit", {"anchor": "1:6f1", "new": "1:6f1|uno"}),
        ("edit", {"old": "1:6f1|one", "new": "uno"}),
    ],
)
async def test_an_anchor_that_was_copied_as_text_is_refused(name, arguments, encoding, put, call):
    path = put("a.txt", "one\ntwo\n".encode(encoding))
    with pytest.raises(Refusal, match="is an anchor"):
        await call(name, path="a.txt", **arguments)
    assert path.read_text(encoding) == "one\ntwo\n"


async def test_a_path_outside_gets_the_nearest_ones_inside(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "stock.txt").write_text("x")
    text = (await result_of(tmp_path, "read", path="/elsewhere/stock.txt")).text
    assert "a path inside it" in text and "store/stock.txt" in text
