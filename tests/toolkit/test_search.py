import pytest

from callboard.errors import Refusal
from tests.parts import need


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
