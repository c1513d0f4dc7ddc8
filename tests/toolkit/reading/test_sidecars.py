import os

import pytest
from PIL import Image

from callboard.toolkit.reading import pool
from tests.toolkit.reading.samples import SAVED, codes, saved


async def test_sidecar_of_an_earlier_scan_is_left_out(workspace, put):
    os.utime(put("bill.png.ocr.txt", "Due: 80"), (0, 0))
    put("bill.png", saved(Image.new("L", (9, 9)).save, "png"))
    page = await workspace.read("bill.png")
    assert ("Due" in page.text, codes(page)) == (False, ["stale_sidecar", "ocr_needed"])


@pytest.fixture
def without_extra(tmp_path, monkeypatch):
    """Parser processes in which the extra's packages cannot be imported."""
    (folder := tmp_path / "absent").mkdir()
    for name in ("pi_heif", "pillow_heif", "olefile", "xlrd", "office_oxide"):
        (folder / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    pool.close()
    yield
    pool.close()


async def test_missing_extra_is_a_warning_and_the_sidecars_are_still_read(workspace, put, without_extra):
    put("photo.heic", b"\0\0\0\x18ftypheic" + bytes(40))
    put("photo.heic.ocr.txt", "Platform 4")
    put("a.xls", (SAVED / "prices.xls").read_bytes())
    photo, book = await workspace.read("photo.heic"), await workspace.read("a.xls")
    assert (codes(photo), photo.text.splitlines()[-1]) == (["missing_extra"], "Platform 4")
    assert codes(book)[-1] == "missing_extra" and "install" in book.render() and "callboard[files]" in book.render()
    put("a.xls.txt", "Bolt 4%")
    assert (await workspace.read("a.xls")).text == "Bolt 4%"
