import asyncio
import sys
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from callboard.core.tools.context import ToolContext
from callboard.errors import OutcomeUnknown, Refusal, StalePreparation
from callboard.testing.stores import InMemoryToolkitContentStore
from callboard.toolkit.editing import Document, Edit
from callboard.toolkit.undo import undo_changes


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nc\r\n"),
        (b"a\nb\r\nc\nd\r\n", b"a\nB\r\nc\nd\r\n"),
        (b"a\rb\rc", b"a\rB\rc"),
        (b"\xef\xbb\xbfa\r\nb\nc", b"\xef\xbb\xbfa\r\nB\nc"),
        (b"\xe9t\xe9 \x81\x80\r\na\r\nb\r\nc", b"\xe9t\xe9 \x81\x80\r\na\r\nB\r\nc"),
        ("é\r\na\r\nb\r\nc".encode("utf-16"), "é\r\na\r\nB\r\nc".encode("utf-16")),
        (b"\x96\xbc\x91\x4f,\xfb\xfc\x8b\xb4\na\nb\nc", b"\x96\xbc\x91\x4f,\xfb\xfc\x8b\xb4\na\nB\nc"),
    ],
)
async def test_edit_keeps_every_other_byte_and_the_mode(workspace, put, before, after):
    (path := put("f", before)).chmod(0o751)
    mode = path.stat().st_mode
    await workspace.edit("f", old="a\nb\nc", new="a\nB\nc")
    assert (path.read_bytes(), path.stat().st_mode) == (after, mode)


@given(st.lists(st.tuples(st.text("abé", max_size=3), st.sampled_from(["\n", "\r\n"])), min_size=1), st.data())
def test_replacing_a_line_touches_only_that_line(lines, data):
    index = data.draw(st.integers(0, len(lines) - 1))
    document = Document("f", "".join(map("".join, lines)).encode())
    assume(lines[index][0])
    anchor = document.shown(index + 1, index + 1)
    lines[index] = ("X", lines[index][1])
    assert document.edited([Edit(anchor=anchor, new="X")], {}) == "".join(map("".join, lines)).encode()


async def test_anchors_replace_insert_and_delete_in_one_call(workspace, put):
    path = put("f", "a\r\nb\r\nc\r\nd\r\ne")
    a, b, c, _, e = (await workspace.read("f")).anchors
    edits = [{"anchor": e, "new": "E\n"}, {"anchor": f"{b}-{c}", "new": ""}, {"anchor": a, "new": "a\nnew"}]
    await workspace.edit("f", edits=edits)
    assert path.read_bytes() == b"a\r\nnew\r\nd\r\nE"


@pytest.mark.parametrize("changed", ["A\nb\nc\n", "a\nB\nc\n", "top\na\nb\nc\n"])
async def test_stale_anchors_are_refused_with_fresh_ones(workspace, put, changed):
    put("f", "a\nb\nc\n")
    first, _, last = (await workspace.read("f")).anchors
    path = put("f", changed)
    with pytest.raises(Refusal, match="changed since") as refusal:
        await workspace.edit("f", anchor=f"{first}-{last}", new="x")
    assert path.read_text() == changed
    fresh = [line.partition("|")[0] for line in str(refusal.value).splitlines()[1:]]
    await workspace.edit("f", anchor=f"{fresh[0]}-{fresh[-1]}", new="x")
    assert path.read_text() == "x\n"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (Edit("totl = 2", "y"), r"nearest lines:\n2:...\|total = 2"),
        (Edit(" = ", "="), "more than once"),
        (Edit("= 1\ntotal", "y"), "overlap"),
        (Edit("", "y"), "is empty"),
        (Edit("total"), "needs the text `new`"),
    ],
)
async def test_one_bad_edit_stops_them_all(workspace, put, second, message):
    path = put("f", "x = 1\ntotal = 2\n")
    with pytest.raises(Refusal, match=message):
        await workspace.edit("f", edits=[Edit("x = 1", "x = 5"), second])
    assert path.read_text() == "x = 1\ntotal = 2\n"


async def test_text_that_the_encoding_lacks_is_refused(workspace, put):
    put("f", "crème brûlée = 1\n".encode("cp1252"))
    with pytest.raises(Refusal, match="cp1252"):
        await workspace.edit("f", old="1", new="東")


async def test_preview_changes_nothing_and_write_overwrites_only_on_request(workspace, root):
    assert "+hi" in (await workspace.write("a/b.md", "hi\n", preview=True)).diff
    assert not list(root.iterdir())
    await workspace.write("a/b.md", "hi\r\n")
    with pytest.raises(Refusal, match="overwrite"):
        await workspace.write("a/b.md", "again")
    assert [path.read_bytes() for path in (root / "a").iterdir()] == [b"hi\r\n"]


async def test_processes_and_tasks_editing_one_file_lose_no_update(root, put):
    path = put("f", "".join(f"<{p}.{n}>\n" for p in range(3) for n in range(15)))
    code = """if True:
        import asyncio, sys
        from callboard.toolkit import BoundedWorkspace
        async def main(workspace):
            await asyncio.gather(*(workspace.edit("f", f"<{sys.argv[1]}.{n}>", "done") for n in range(15)))
        asyncio.run(main(BoundedWorkspace(".")))
    """
    children = [await asyncio.create_subprocess_exec(sys.executable, "-c", code, p, cwd=root) for p in "012"]
    assert [await child.wait() for child in children] == [0, 0, 0]
    assert path.read_text() == "done\n" * 45


@pytest.fixture
def journal(tools):
    class Journal:
        def __init__(self):
            self.content, self.calls, self.notes = InMemoryToolkitContentStore(), [], {}

        async def prepare(self, name, **arguments):
            context = ToolContext(content=self.content, notes=self.notes)
            return replace(context, prepared=(await tools[name].prepare(arguments, context)).data)

        async def run(self, name, **arguments):
            context = await self.prepare(name, **arguments)
            await tools[name].execute(arguments, context)
            self.calls.append((context.prepared, True))

        async def undo(self, **options):
            return {f.path.name: f.outcome for f in await undo_changes(self.calls, self.content, **options)}

    return Journal()


async def test_recovery_goes_by_hashes(tools, put, journal):
    put("f", "a\n")
    edit, arguments = tools["edit"], {"path": "f", "old": "a", "new": "aa"}
    context = await journal.prepare("edit", **arguments)
    assert await edit.reconcile(arguments, context) is None
    await edit.execute(arguments, context)
    assert await edit.reconcile(arguments, context) == "Saved f."
    path = put("f", "a by someone else\n")
    with pytest.raises(OutcomeUnknown):
        await edit.reconcile(arguments, context)
    with pytest.raises(StalePreparation):
        await edit.execute(arguments, context)
    assert path.read_text() == "a by someone else\n"


async def test_undo_restores_bytes_and_keeps_what_changed_since(root, put, journal):
    original = b"\xe9t\xe9\r\none\r\n"
    edited, _, empty = put("edited", original), put("theirs", "x"), put("empty")
    await journal.run("edit", path="edited", old="one", new="two")
    await journal.run("edit", path="edited", old="two", new="three")
    await journal.run("write", path="new/deep/made", content="1")
    await journal.run("write", path="new/other", content="1")
    await journal.run("write", path="empty", content="1", overwrite=True)
    await journal.run("edit", path="theirs", old="x", new="y")
    theirs = put("theirs", "z")
    outcomes = {"edited": "restored", "made": "removed", "other": "removed", "empty": "restored", "theirs": "kept"}
    assert await journal.undo(preview=True) == outcomes
    assert b"three" in edited.read_bytes()
    assert await journal.undo() == outcomes
    assert (edited.read_bytes(), empty.read_bytes(), theirs.read_text()) == (original, b"", "z")
    assert not (root / "new").exists()
    assert set((await journal.undo()).values()) == {"unchanged", "kept"}


async def test_undo_settles_interrupted_calls_by_the_file(tools, put, journal):
    paths = put("done", "a"), put("not", "a")
    for name in ("done", "not"):
        journal.calls.append(((await journal.prepare("edit", path=name, old="a", new="b")).prepared, False))
    put("done", "b")
    assert await journal.undo() == {"done": "restored", "not": "unchanged"}
    assert [path.read_text() for path in paths] == ["a", "a"]


async def test_undo_keeps_a_change_made_between_two_edits(put, journal):
    put("f", "a")
    await journal.run("edit", path="f", old="a", new="b")
    path = put("f", "b mine")
    await journal.run("edit", path="f", old="b", new="c")
    (result,) = await undo_changes(journal.calls, journal.content)
    assert (path.read_text(), "Something else" in result.reason) == ("b mine", True)


async def test_draft_left_by_a_crash_goes_with_the_next_change(workspace, root, put):
    put("a", "x")
    program = (
        "import asyncio, os, sys; from callboard.toolkit import BoundedWorkspace;"
        "workspace = BoundedWorkspace(sys.argv[1]); os.replace = lambda *a, **k: os._exit(9);"
        "asyncio.run(workspace.edit('a', 'x', 'y'))"
    )
    await (await asyncio.create_subprocess_exec(sys.executable, "-c", program, root)).wait()
    assert len(list(root.iterdir())) == 2
    await workspace.edit("a", "x", "y")
    assert [path.name for path in root.iterdir()] == ["a"]


async def test_content_that_is_no_text_is_refused(workspace, put):
    path = put("a", "x")
    with pytest.raises(Refusal, match="text or bytes"):
        await workspace.write("a", None, overwrite=True)
    with pytest.raises(Refusal, match="the text `new`"):
        await workspace.edit("a", "x", 3)
    assert path.read_text() == "x"


@pytest.mark.parametrize(
    "stored", ["Cre\u0300me 5 kg, the\u0301", "Crème 5\u202fkg, thé", "Crè\u00adme 5\u00a0kg, thé"]
)
async def test_text_that_only_looks_the_same_is_matched_and_keeps_its_spelling(workspace, put, stored):
    path = put("a.txt", f"{stored}\n")
    await workspace.edit("a.txt", "Crème 5 kg, thé", "Crème 6 kg, thé")
    assert path.read_bytes().decode() == f"{stored.replace('5', '6')}\n"


async def test_lookalikes_are_counted_like_any_match(workspace, put):
    path = put("a.txt", "5\u00a0kg\n5\u202fkg\n")
    with pytest.raises(Refusal, match="more than once"):
        await workspace.edit("a.txt", "5 kg", "6 kg")
    await workspace.edit("a.txt", "5 kg", "6 kg", replace_all=True)
    assert path.read_bytes().decode() == "6\u00a0kg\n6\u202fkg\n"


async def test_unusual_space_in_old_never_stands_for_a_plain_one(workspace, put):
    put("a.txt", "5 kg\n")
    with pytest.raises(Refusal, match=r"differs invisibly.*\\u00a0"):
        await workspace.edit("a.txt", "\u00a0", "", replace_all=True)
