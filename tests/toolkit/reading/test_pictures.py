import io
import json
import plistlib
import struct
import sys
import zlib

import numpy
import pytest
import tifffile
from PIL import Image

from tests.toolkit.reading.samples import SAVED


async def test_model_gets_the_picture_upright_and_small(call, root):
    exif = Image.Exif()
    exif.update({274: 6, 272: "Test Camera"})
    Image.new("RGB", (4000, 2000)).save(root / "a.jpg", exif=exif)
    result = await call("read", path="a.jpg")
    assert "JPEG image, 4000 x 2000" in result.text
    assert "Model: Test Camera" in result.text
    picture = Image.open(io.BytesIO(result.images[0].data))
    assert (picture.size, dict(picture.getexif()), result.images[0].media_type) == ((784, 1568), {}, "image/jpeg")


@pytest.mark.parametrize("format", ["GIF", "TIFF", "WEBP", "PNG", "AVIF"])
async def test_frames_are_counted_and_missing_ones_noticed(workspace, root, format):
    first, *rest = (Image.new("RGB", (40, 30), colour) for colour in ("red", "green", "blue"))
    first.save(root / "a", format, save_all=True, append_images=rest)
    page = await workspace.read("a")
    assert (page.kind, page.media.format, page.media.width, page.media.frames) == ("image", format, 40, 3)
    (root / "a").write_bytes((root / "a").read_bytes()[: page.detection.size * 6 // 10])
    assert "corrupt" in [warning.code for warning in (await workspace.read("a")).warnings]


@pytest.mark.parametrize("mode", ["1", "P", "LA", "I;16", "F", "CMYK"])
async def test_every_mode_gives_a_picture(workspace, root, mode):
    Image.new(mode, (8, 8)).save(root / "a.tif")
    assert Image.open(io.BytesIO((await workspace.read("a.tif")).picture)).size == (8, 8)


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="pi-heif has no wheels for this Python")
async def test_a_heic_photo_is_decoded(workspace, put):
    put("a.heic", (SAVED / "red.heic").read_bytes())
    picture = Image.open(io.BytesIO((await workspace.read("a.heic")).picture))
    assert picture.size == (96, 64)
    assert picture.convert("RGB").getpixel((48, 32)) == pytest.approx((255, 0, 0), abs=8)


async def test_pixel_bomb_is_described_but_not_decoded(workspace, put):
    Image.new("L", (1, 1)).save(data := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data.getvalue()[24:29]
    put("a.png", data.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + data.getvalue()[33:])
    page = await workspace.read("a.png")
    assert (page.warnings[0].code, page.media.width, page.picture) == ("too_large", 60_000, None)


@pytest.mark.parametrize("sidecar", ["a.AAE", "a.aae", "a.dng.aae", "a.dng.AAE"])
async def test_raw_photo_reports_its_sensor_and_its_edits(workspace, root, put, sidecar):
    with tifffile.TiffWriter(root / "a.dng") as file:
        file.write(numpy.zeros((6, 8, 3), "uint8"), subfiletype=1, subifds=1, photometric="rgb")
        file.write(numpy.zeros((60, 80), "uint16"), photometric="cfa", rowsperstrip=20)
    steps = zlib.compress(json.dumps({"adjustments": [{"identifier": "Crop"}]}).encode(), wbits=-15)
    put(sidecar, plistlib.dumps({"adjustmentData": steps, "adjustmentFormatIdentifier": "com.apple.photo"}))
    page = await workspace.read("a.dng")
    assert (page.kind, [warning.code for warning in page.warnings]) == ("raw", ["raw_not_demosaiced"])
    assert (page.media.width, page.media.height, page.media.strips, page.media.previews) == (80, 60, 3, ("8 x 6",))
    assert page.picture
    alone = await workspace.read(sidecar)
    assert (alone.kind, alone.media.edits) == ("aae", page.media.edits)
    assert "Crop" in page.text
