"""A write never destroys what the model could not see."""

import asyncio
import shutil
import zipfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard import Agent, AgentTeam, Policy, Refusal, Rule, ToolContext
from callboard.core.redaction import Redactor
from callboard.guards.access import Access
from callboard.testing import InMemoryToolkitContentStore
from callboard.toolkit import build_tools, system
from callboard.toolkit.changes import digest
from callboard.toolkit.patches import apply_patch, make_patch
from callboard.toolkit.undo import undo_changes
from tests import scripts
from tests.commands import callboard

SECRET = "open-sesame-4711"
LINES = "".join(f"line {n}\n" for n in range(1, 41))


@pytest.fixture
def agent(call):
    """Calls that share one task's notes."""
    context = ToolContext(redactor=Redactor([SECRET]))
    return lambda name, path="f", **arguments: call(name, context, path=path, **arguments)


@pytest.mark.parametrize(
    ("read", "now", "told"),
    [
        ({}, LINES + "theirs\n", "41: theirs"),
        ({}, LINES.replace("line 7\n", "theirs\n"), "7: theirs"),
        ({}, LINES.replace("line 40\n", ""), r"\+line 40"),
        ({"limit": 1}, LINES.replace("line 30", "unread"), "30: unread"),
        (None, "unread\n", "you have not read it"),
    ],
)
async def test_a_write_over_unseen_lines_is_told_once_what_it_would_lose(read, now, told, agent, put):
    put("f", LINES)
    if read is not None:
        await agent("read", **read)
    path = put("f", now)
    with pytest.raises(Refusal, match=told):
        await agent("write", content=LINES + "mine\n", overwrite=True)
    assert path.read_text() == now
    await agent("write", content="mine\n", overwrite=True)
    assert path.read_text() == "mine\n"


async def test_pages_and_an_agents_own_changes_add_up_to_the_whole_file(agent, put):
    path = put("f", LINES)
    await agent("read", limit=20)
    await agent("edit", old="line 3\n", new="three\nand a half\n")
    await agent("read", start=22)
    await agent("write", content="one\n", overwrite=True)
    await agent("write", content="two\n", overwrite=True)
    assert path.read_text() == "two\n"


@pytest.mark.parametrize("changed", [False, True])
async def test_what_was_seen_lasts_through_a_wait_for_approval_in_another_process(changed, root, put, tmp_path):
    path = put("f", "old\n")
    write = scripts.call("write", path="f", content="new\n", overwrite=True)

    def team():
        model = scripts.steps(scripts.call("read", path="f"), write, lambda messages: messages[-1].text)
        clerk = Agent("a", model, tools=build_tools(root))
        return AgentTeam([clerk], policy=Policy("ask"), journal=tmp_path / "runs.db")

    [request] = (await team().run("Go", id="r")).waiting
    if changed:
        put("f", "old\ntheirs\n")
    await team().approve("r", request.id)
    assert ("2: theirs" in (await team().resume("r")).output) == changed
    assert path.read_text() == ("old\ntheirs\n" if changed else "new\n")


async def test_a_file_that_may_not_be_read_is_neither_replaced_nor_quoted(call, put, root):
    put("pay.csv", "private\n")
    access = Access((Policy(deny=[Rule(tool="read", path="*.csv")]),), "write", root)
    with pytest.raises(Refusal, match="may not be read"):
        await call("write", ToolContext(access=access), path="pay.csv", content="x", overwrite=True)


async def test_text_never_takes_the_place_or_the_name_of_a_document(agent, root, put):
    with zipfile.ZipFile(root / "offer.docx", "w") as document:
        document.writestr("word/document.xml", "The fee is 100. " * 100)
    put("scan", "%PDF-1.4\nplain enough\n"), put("blob", bytes(range(256)))
    for name in ("offer.docx", "scan", "blob", "new.XLSX", "new.pdf", "new.png"):
        with pytest.raises(Refusal, match=r"not (a )?text"):
            await agent("write", name, content="The fee is 120.", overwrite=True)
    assert sorted(path.name for path in root.iterdir()) == ["blob", "offer.docx", "scan"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a\r\né\r\n".encode("utf-8-sig"), "a\r\né\r\nü\r\n".encode("utf-8-sig")),
        ("a\r\né\r\n".encode("utf-16"), "a\r\né\r\nü\r\n".encode("utf-16")),
        ("a\ré\r".encode(), "a\ré\rü\r".encode()),
        ("a\r\né\nb\n".encode(), "a\r\né\nü\n".encode()),
    ],
)
async def test_a_replaced_file_keeps_its_encoding_mark_and_line_endings(before, after, agent, put):
    path = put("f", before)
    await agent("read")
    await agent("write", content="a\né\nü\n", overwrite=True)
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    ("name", "top"),
    [
        ("a.xml", '<?xml version="1.0" encoding="ISO-8859-1"?>\n'),
        ("a.py", "#!/usr/bin/python\n# -*- coding: latin-1 -*-\n"),
        ("a.html", '<html><meta charset="iso-8859-1">\n'),
    ],
)
async def test_a_file_is_saved_in_the_encoding_that_it_declares(name, top, agent, put, root):
    path = put(name, top + "Bern\n")
    await agent("edit", name, old="Bern", new="Zürich")
    await agent("write", f"new-{name}", content=top + "Zürich\n")
    assert path.read_bytes() == (root / f"new-{name}").read_bytes() == (top + "Zürich\n").encode("latin-1")


async def test_only_ascii_is_written_on_a_guessed_encoding(agent, put, workspace):
    path = put("f", before := "Łódź\nprice: 5\n".encode("cp1250"))
    await agent("read")
    shown = (await workspace.read("f")).text
    with pytest.raises(Refusal, match="only a guess"):
        await agent("edit", old="5", new="5 ó")
    with pytest.raises(Refusal, match="only a guess"):
        await agent("write", content=shown + "ó\n", overwrite=True)
    await agent("write", content=shown.replace("5", "6"), overwrite=True)
    await agent("edit", old="6", new="6 zł", encoding="cp1250")
    assert path.read_bytes() == before.replace(b"5", "6 zł".encode("cp1250"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_no_change_destroys_a_secret(encoding, agent, put):
    path = put("f", before := f"a = '{SECRET}'\nb = '{SECRET}'\n".encode(encoding))
    first = (await agent("read")).splitlines()[1].partition("|")[0]
    for name, arguments in [
        ("write", {"content": "a = '[REDACTED]'\nb = '[REDACTED]'\n", "overwrite": True}),
        ("write", {"content": "", "overwrite": True}),
        ("edit", {"anchor": first, "new": "c = '[REDACTED]'"}),
        ("edit", {"old": "a = '[REDACTED]'", "new": "c = '[REDACTED]'"}),
    ]:
        with pytest.raises(Refusal, match="secret"):
            await agent(name, **arguments)
    assert path.read_bytes() == before


@given(st.lists(st.sampled_from([b"a", b"b\n", b"\r\n", b"\xff", b"SECRET"])), st.data())
def test_a_patch_gives_back_every_byte_and_holds_no_secret(parts, data):
    before = b"".join(parts)
    after = b"".join(
        data.draw(st.permutations([*data.draw(st.sampled_from([parts, parts[2:], []])), b"SEC", b"SECRET"]))
    )
    patch = make_patch(before, after, [b"SECRET"])
    assert apply_patch(patch, after) == before and not set(b"SECRT") & set(zlib.decompress(patch))


def test_a_patch_is_as_small_as_the_change():
    before = b"".join(b"%d,%d\n" % (n, n**3) for n in range(50_000))
    after = before.replace(b"\n5,125\n", b"\n").replace(b"\n49000,", b"\nnew\n49001,")
    assert len(patch := make_patch(before, after)) < 200 and apply_patch(patch, after) == before


async def test_undo_needs_no_secret_and_keeps_to_its_own_folder(root, put, tmp_path):
    path = put("f", before := f"KEY = '{SECRET}'  # old\r\n".encode())
    edits = [{"old": "KEY", "new": "TOKEN"}, {"old": "old", "new": "new"}]
    model = scripts.steps(scripts.call("edit", path="f", edits=edits), "Done.")
    journal = root / ".callboard/journal.db"
    await Agent("a", model, tools=build_tools(root)).run("Go", id="r", secrets=[SECRET], journal=journal)
    assert SECRET.encode() not in journal.read_bytes()
    refused = callboard(shutil.copytree(root, tmp_path / "copy"), "undo", "r")
    assert refused.returncode and str(root) in refused.stderr and b"TOKEN" in path.read_bytes()
    assert callboard(root, "undo", "r").returncode == 0 and path.read_bytes() == before


async def test_undo_reads_the_whole_copies_that_the_first_release_stored(workspace, put):
    path, content = put("f", "three"), InMemoryToolkitContentStore()
    calls = []
    for old, new in ((b"one", b"two"), (b"two", b"three")):
        data = {"before": digest(old), "after": digest(new), "undo": await content.put(old), "new_folders": 0}
        calls.append((data | {"root": str(workspace.root), "path": "f"}, True))
    assert [file.outcome for file in await undo_changes(calls, content)] == ["restored"] and path.read_text() == "one"


async def test_a_change_that_is_cancelled_while_it_is_saved_is_still_reported(workspace, put, monkeypatch):
    path, loop, reported = put("f", "old"), asyncio.get_running_loop(), []

    async def edit():
        reported.append(await workspace.edit("f", "old", "new"))
        await asyncio.Event().wait()

    task = asyncio.create_task(edit())
    monkeypatch.setattr(system, "sync_folder", lambda folder: loop.call_soon_threadsafe(task.cancel))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert reported[0].after == path.read_bytes() == b"new"


async def test_a_read_counts_only_once_the_model_has_had_its_result(call, put):
    path, notes = put("f", "unread\n"), {}
    first, second = (ToolContext(notes=notes, reply_id=reply) for reply in "12")
    await call("read", first, path="f")
    with pytest.raises(Refusal, match="1: unread"):
        await call("write", first, path="f", content="mine\n", overwrite=True)
    await call("read", second, path="f")
    for content in ("mine\n", "mine again\n"):
        await call("write", second, path="f", content=content, overwrite=True)
    assert path.read_text() == "mine again\n"


async def test_a_write_shows_nothing_of_a_file_to_a_team_that_may_not_read(call, put):
    path = put("f", "private words\n")
    context = ToolContext(access=Access((Policy(deny=[Rule(tool="read")]),), "write", path.parent))
    with pytest.raises(Refusal, match="may not be read"):
        await call("write", context, path="f", content="mine\n", overwrite=True)


@pytest.mark.parametrize(("name", "own_format"), [("a.ipynb", '{"cells": []}'), ("a.RTF", r"{\rtf1 Hello}")])
async def test_a_document_that_is_stored_as_text_takes_only_text_in_its_format(name, own_format, agent, root):
    await agent("write", name, content=own_format)
    with pytest.raises(Refusal, match="No program could open"):
        await agent("write", name, content="Hello", overwrite=True)
    assert (root / name).read_text() == own_format
