import base64
import contextlib
import gzip
import sqlite3
import sys
import unicodedata

import anyio
import pytest

from callboard.errors import Refusal
from tests.parts import need
from tests.toolkit.reading.samples import p, r, word


@pytest.fixture(autouse=True)
def tree(put):
    need("rg", "apt-get install ripgrep")
    put(".gitignore", "build/\ngenerated.py\n")
    for name in ("a.py", "src/b.py", "src/deep/c.TS", "build/d.py", "generated.py", ".github/ci.yml", "x:1:y z"):
        put(name, "before\nneedle(1)\nafter\n")


@pytest.mark.parametrize(
    ("glob", "paths"),
    [
        (None, [".github/ci.yml", "a.py", "src/b.py", "src/deep/c.TS", "x:1:y z"]),
        ("*.py", ["a.py", "src/b.py"]),
        ("src/*.py", ["src/b.py"]),
        ("**/*.{ts,yml}", [".github/ci.yml", "src/deep/c.TS"]),
        (["*.py", "!src"], ["a.py"]),
    ],
)
async def test_globs_choose_among_files_that_are_not_ignored(workspace, glob, paths):
    found = await workspace.search("needle", glob=glob)
    assert [(m.path, m.line, m.text) for m in found.matches] == [(path, 2, "needle(1)") for path in paths]


async def test_context_lines_carry_the_anchors_of_read(call):
    assert await call("grep", pattern="NEEDLE(", literal=True, ignore_case=True, path="a.py", context=1) == (
        (await call("read", path="a.py")).replace("Contents of a.py:", "a.py")
    )


async def test_find_takes_a_glob_or_part_of_a_name(workspace):
    assert (await workspace.find("*.py")).paths == ("a.py", "src/b.py")
    assert (await workspace.find("*.ts", "src")).paths == ("src/deep/c.TS",)
    assert (await workspace.find("ci.y")).paths == (".github/ci.yml",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_matches_are_decoded(workspace, put, encoding):
    put("e.txt", "Crème brûlée\r\ncafé pin\r\n".encode(encoding))
    (match,) = (await workspace.search("pin$")).matches
    assert (match.text, match.anchor) == ("café pin", (await workspace.read("e.txt")).anchors[1])


async def test_output_is_bounded(workspace, call, put):
    put("many.txt", ("pin " + "é" * 500 + "\n") * 5000)
    put("wide.txt", "x" * 100_000 + " tack " + "y" * 100_000)
    text = await call("grep", pattern="pin")
    assert len(text.encode()) <= 65536
    assert text.endswith("glob.]")
    (match,) = (await workspace.search("tack")).matches
    assert " tack " in match.text
    assert len(match.text) < 500


async def test_a_pattern_is_never_an_option_and_a_bad_one_says_so(workspace, put):
    put("flags", "--files\n")
    assert [match.path for match in (await workspace.search("--files")).matches] == ["flags"]
    with pytest.raises(Refusal, match="literal"):
        await workspace.search("needle(")


async def test_without_ripgrep_the_error_says_how_to_install_it(call, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Refusal, match="apt-get install ripgrep"):
        await call("grep", pattern="x")
    assert "a.py" in await call("ls")


@pytest.mark.parametrize(
    "glob", ["SRC/deep/*", "**/deep/*", "./src/**/c.*", "{src,lib}/deep/?.ts", "src/deep/", "ROOT/src/*/*"]
)
async def test_find_by_folder(workspace, root, put, glob):
    put("src/deep/generated.py")
    assert (await workspace.find(glob.replace("ROOT", root.as_posix()))).paths == ("src/deep/c.TS",)


@pytest.mark.parametrize("files", [1, 1000])
async def test_folder_glob_reaches_odd_folders_and_no_ignored_one(workspace, put, files):
    names = sorted(f"[é] #!{{a}}/{'long' * 20}/in/{n}" for n in range(files))
    for name in (*names, "build/in/0", "src/in/build/0"):
        put(name)
    assert list((await workspace.find("**/in/**", limit=2000)).paths) == names


@pytest.mark.parametrize("pattern", ["Müller", "M.ller", r"Herr M\w+ aus", "^Größe", "Straße$", "kauft"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16", "utf-8"])
async def test_grep_finds_what_read_shows(workspace, put, encoding, pattern):
    put("e.txt", "Die Bestellung für März\r\nGröße 42 kauft Herr Müller aus der Straße\r\n".encode(encoding))
    (match,) = (await workspace.search(pattern)).matches
    page = await workspace.read("e.txt")
    assert (match.text, match.anchor) == (page.text.splitlines()[1], page.anchors[1])


@pytest.mark.parametrize("text", ["first line\0\nthe pin\n", "first line\rthe pin\r"])
async def test_stray_nul_and_old_line_endings_hide_nothing(workspace, put, text):
    put("e.txt", text)
    put("e.bin", bytes(range(256)) * 8 + b"the pin")
    assert [(m.path, m.line, m.text) for m in (await workspace.search("pin")).matches] == [("e.txt", 2, "the pin")]


@pytest.mark.parametrize("literal", [True, False])
@pytest.mark.parametrize(("stored", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
async def test_accents_and_spaces_match_however_they_are_stored(workspace, put, stored, typed, literal):
    put(unicodedata.normalize(stored, "café.md"), unicodedata.normalize(stored, "brûlée\u202f한글 5\u00a0€\n"))
    pattern, name = (unicodedata.normalize(typed, text) for text in ("brûlée 한글 5 €", "café"))
    assert len((await workspace.search(pattern, literal=literal, glob=f"{name}.*")).matches) == 1
    assert len((await workspace.find(name)).paths) == 1


@pytest.mark.parametrize("pattern", [r"(?x) needle \( 1", r"[] n]e{1,2}dle", r"(?P<name>needle)[[:punct:] ]"])
async def test_spaces_in_the_syntax_of_a_pattern_stay_as_they_are(workspace, pattern):
    assert len((await workspace.search(pattern, "a.py")).matches) == 1


async def test_documents_are_searched_as_read_shows_them(call, put):
    put("a.docx", word(p(r("The fee is due"))))
    put("cut.docx", word(p(r("The fee is due")))[:100])
    put("a.eml", b"Content-Transfer-Encoding: base64\n\n" + base64.b64encode(b"No fee"))
    put("a.ipynb", r'{"cells": [{"cell_type": "code", "source": "print(\"\u0066ee\")"}]}')
    put("a.log.gz", gzip.compress(b"fee paid"))
    assert (await call("grep", pattern="fee")).splitlines() == [
        *("a.docx", "start=1|The fee is due", "a.eml", "start=1|No fee", "a.ipynb", 'start=1|print("fee")'),
        "[These are searched in full only when `path` or `glob` names them: a.log.gz.]",
        "[These could not be searched in full, and read says why: cut.docx.]",
    ]
    assert await call("grep", pattern="fee", glob="*.gz") == "a.log.gz\nstart=1|fee paid"
    put("a.docx", word(p(r("The fee is waived"))))
    assert await call("grep", pattern="fee", path="a.docx") == "a.docx\nstart=1|The fee is waived"


async def test_long_document_is_named_until_it_is_asked_for(workspace, put):
    put("a.docx", word("".join(p(r(f"{n} " + "word " * 200)) for n in range(700)) + p(r("the pin"))))
    found = await workspace.search("pin")
    assert (found.matches, found.skipped) == ((), ("a.docx",))
    (match,) = (await workspace.search("pin", "a.docx")).matches
    assert (await workspace.read("a.docx", start=match.start)).text.endswith("the pin")


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX locks")
async def test_database_that_this_process_has_open_keeps_its_locks(workspace, root):
    with contextlib.closing(sqlite3.connect(root / "app.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE t (a); INSERT INTO t VALUES ('pin'); BEGIN IMMEDIATE"
        )
        assert "pin" in (await workspace.read("app.db")).text
        assert (await workspace.search("pin", "app.db")).matches
        await workspace.search("pin")
        other = "import sqlite3; sqlite3.connect('app.db', timeout=0).execute('BEGIN IMMEDIATE')"
        assert b"locked" in (await anyio.run_process([sys.executable, "-c", other], cwd=root, check=False)).stderr


async def test_first_matches_come_back_however_many_files_match(workspace, put):
    for n in range(250):
        put(f"many/{n:03}", "pin\n".encode("utf-16" if n % 2 else "utf-8"))
    found = await workspace.search("pin", limit=200)
    assert ([m.path for m in found.matches], found.truncated) == ([f"many/{n:03}" for n in range(200)], True)
    assert not (await workspace.search("pin", limit=250)).truncated


async def test_ignored_file_is_found_by_its_name_or_when_nothing_else_is(workspace, put):
    put(".gitignore", "build/\nnode_modules/\n")
    for name in ("build/a.py", "build/data.py", "node_modules/x/a.py", "node_modules/x/only.js", "build/.env"):
        put(name)
    assert (await workspace.find("a.py")).paths == ("a.py", "build/a.py")
    assert (await workspace.find("dat*.py")).paths == ("build/data.py",)
    assert (await workspace.find("only")).paths == ("node_modules/x/only.js",)
    assert not (await workspace.find(".env")).paths


async def test_folder_in_which_all_is_ignored_is_searched_when_asked_for(workspace, put):
    put("build/.gitignore", "*\n")
    assert [match.path for match in (await workspace.search("needle", "build")).matches] == ["build/d.py"]


async def test_ignore_file_above_the_repository_does_not_count(workspace, root):
    (root / ".git").mkdir()
    (root.parent / ".gitignore").write_text("a.py\n")
    assert (await workspace.find("*.py")).paths == ("a.py", "src/b.py")
    assert [match.path for match in (await workspace.search("needle", glob="*.py")).matches] == ["a.py", "src/b.py"]


async def test_accents_and_spaces_are_found_under_an_ascii_locale(root, put, monkeypatch):
    put("e.txt", "Café noir\n")
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    search = "asyncio.run(callboard.toolkit.BoundedWorkspace().search('\\xe9 n'))"
    script = f"import asyncio, callboard.toolkit; print(len({search}.matches))"
    assert (await anyio.run_process([sys.executable, "-c", script], cwd=root)).stdout.strip() == b"1"
