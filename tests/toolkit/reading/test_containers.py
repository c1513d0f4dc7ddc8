import contextlib
import gzip
import io
import random
import sqlite3
import tarfile
import zipfile

import pytest

from callboard.errors import Refusal
from tests.toolkit.reading.samples import codes


def packed(format, files):
    out = io.BytesIO()
    if format == "zip":
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(fileobj=out, mode=f"w:{format.removeprefix('tar')}") as archive:
            for name, data in files.items():
                (info := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


@pytest.mark.parametrize("format", ["zip", "tar", "gz", "bz2", "xz"])
async def test_archive_is_listed_and_its_members_read_in_place(workspace, root, put, format):
    inner = packed("zip", {"deep.txt": b"deep"})
    put("a", packed(format, {"../é.txt": "héllo\n".encode("utf-16"), "in/b.zip": inner, ".env": b"KEY"}))
    page = await workspace.read("a")
    assert (page.kind, page.archive.entries, codes(page)) == ("archive", 3, [])
    assert "../é.txt (14 bytes)" in page.text
    assert (await workspace.read("a", member="../é.txt")).text == "héllo"
    assert (await workspace.read("a", member="in/b.zip/deep.txt")).text == "deep"
    for member, message in (("b.zip", r"nearest: in/b\.zip"), (".env", "secret")):
        with pytest.raises(Refusal, match=message):
            await workspace.read("a", member=member)
    assert [path.name for path in root.parent.rglob("*")] == ["project", "a"]


async def test_gzip_of_one_file_pages_through_its_text(workspace, put):
    put("a.txt.gz", gzip.compress(b"".join(b"line %d\n" % n for n in range(1, 20_000))))
    page = await workspace.read("a.txt.gz")
    assert (page.kind, page.text[:7], codes(page)) == ("archive", "line 1\n", [])
    assert (await workspace.read("a.txt.gz", start=page.next)).text.startswith(f"line {page.next}\n")


@pytest.mark.parametrize("format", ["zip", "gz", "single"])
async def test_bombs_are_refused(workspace, put, format):
    zeros = bytes(70 * 2**20)
    put("a", gzip.compress(zeros) if format == "single" else packed(format, {"z": zeros}))
    assert "too_large" in codes(await workspace.read("a"))
    assert "too_large" in codes(await workspace.read("a", member="z"))


@pytest.mark.parametrize("format", ["zip", "tar", "gz"])
async def test_cut_off_archive_is_corrupt(workspace, put, format):
    data = packed(format, {name: random.Random(name).randbytes(20_000) for name in "abc"})
    put("a", data[: len(data) // 2])
    page = await workspace.read("a")
    assert (page.kind, "corrupt" in codes(page)) == ("archive", True)


async def test_live_database_is_read_without_touching_it(workspace, root):
    with contextlib.closing(sqlite3.connect(root / "a ?.db", isolation_level=None)) as database:
        database.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE "odd "" name" (n, b);
            WITH RECURSIVE s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s LIMIT 9)
            INSERT INTO "odd "" name" SELECT n, x'00ff' FROM s;
            PRAGMA writable_schema = ON;
            INSERT INTO sqlite_master VALUES ('table', 'v', 'v', 0, 'CREATE VIRTUAL TABLE v USING absent(a)');
        """)
        before = {path: path.stat().st_mtime_ns for path in root.iterdir()}
        page = await workspace.read("a ?.db")
        assert {path: path.stat().st_mtime_ns for path in root.iterdir()} == before
    assert (page.document.tables, codes(page)) == (('odd " name', "v"), [])
    assert all(text in page.text for text in ("(9 rows)", "| 5 | (2 bytes) |", "no such module: absent"))
    assert "| 9 |" in (await workspace.read("a ?.db", member='odd " name')).text
    assert len(list(root.iterdir())) == 1


async def test_very_long_packed_line_keeps_its_number(workspace, put):
    put("a.json.gz", gzip.compress(b"x" * 1_100_000 + b"end\nsecond\n"))
    assert (await workspace.read("a.json.gz", start="1+1099999")).text == "xend\nsecond"


@pytest.mark.parametrize("format", ["zip", "gz", "single"])
async def test_log_that_packs_like_a_bomb_is_streamed(workspace, put, format):
    log = b"connection refused; retrying\n" * 2_400_000
    put("a", gzip.compress(log) if format == "single" else packed(format, {"app.log": log}))
    page = await workspace.read("a", member=None if format == "single" else "app.log", start=2_000_000, limit=1)
    assert (page.text, page.next, codes(page)) == ("connection refused; retrying", 2_000_001, [])


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("年度总结和工作计划.txt", "gbk"),
        ("見積書と請求書.txt", "cp932"),
        ("Отчёт за квартал.txt", "cp866"),
        ("Größe prüfen.txt", "cp850"),
        ("Größe.txt", "utf-8"),
    ],
)
async def test_names_in_a_zip_are_decoded_from_the_code_page_that_packed_them(workspace, put, name, encoding):
    stand_in = "#" * len(name.encode(encoding))
    put("a.zip", packed("zip", {stand_in: b"inside"}).replace(stand_in.encode(), name.encode(encoding)))
    assert f"{name} (6 bytes)" in (await workspace.read("a.zip")).text
    assert (await workspace.read("a.zip", member=name)).text == "inside"


async def test_wrong_name_in_a_large_archive_is_pointed_to_the_right_one(workspace, put):
    put("a.zip", packed("zip", {f"logs/day{n // 24}/hour{n}.log": b"" for n in range(6000)}))
    with pytest.raises(Refusal, match=r"nearest: logs/day245/hour5900\.log"):
        await workspace.read("a.zip", member="logs/day245/huor5900.log")
