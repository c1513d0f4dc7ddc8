"""Time `read` on generated files of each format, at a usual size and at ten times that.

    python benchmarks/read_sizes.py [FORMAT ...]

Each file is paged through to its end by a fresh process, whose parser has been started on a small file. A time is the
CPU time of both processes, and the peak is that of the larger. It runs on Linux, and needs three programs to write the
files: LibreOffice (`soffice`), libheif's `heif-enc`, and `pip install msgforge`.
"""

import argparse
import asyncio
import bz2
import gzip
import io
import json
import lzma
import mailbox
import os
import plistlib
import random
import sqlite3
import statistics
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from email.message import EmailMessage
from functools import partial
from pathlib import Path

import psutil


def sentence(n):
    return f"Order {n} of {n * 7919 % 10007} crates left the quay on day {n % 365} and was paid in full."


def log(path, lines, opener=open):
    with opener(path, "wt") as file:
        file.writelines(f"{sentence(n)}\n" for n in range(lines))


def export(path, lines, encoding):
    path.write_text("".join(f"{n};Größe {n % 50};für Müller;{n / 8}\n" for n in range(lines)), encoding)


def one_line(path, items):
    path.write_text(json.dumps([sentence(n) for n in range(items)]))


def word(path, paragraphs):
    import docx

    document = docx.Document()
    last = document.add_paragraph()
    for n in range(paragraphs):
        last.insert_paragraph_before(sentence(n) * 3).add_run("2").font.superscript = True
    document.save(path)


def workbook(path, rows):
    import xlsxwriter

    with xlsxwriter.Workbook(path) as book:
        sheet, money = book.add_worksheet(), book.add_format({"num_format": "#,##0.00 [$€-407]"})
        for n in range(rows):
            sheet.write_row(n, 0, [f"item {n}", *range(n, n + 8)])
            sheet.write(n, 9, n / 8, money)


def binary_workbook(path, rows):
    """No free program writes this format, so the workbook and its sheet are put together from records."""

    def record(kind, body):
        return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(body)]) + body

    def row(n):
        cells = (record(5, struct.pack("<2Id", column, 0, n + column / 8)) for column in range(10))
        return record(0, struct.pack("<I13x", n)) + b"".join(cells)

    link = '<Relationships><Relationship Id="a" Type="{}" Target="{}.bin"/></Relationships>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("[Content_Types].xml", "<Types/>")
        packed.writestr("_rels/.rels", link.format("officeDocument", "xl/workbook"))
        packed.writestr("xl/_rels/workbook.bin.rels", link.format("worksheet", "sheet"))
        packed.writestr("xl/workbook.bin", record(156, bytes(8) + b"\1\0\0\0a\0" * 2))
        packed.writestr("xl/sheet.bin", b"".join(map(row, range(rows))))


def slides(path, count):
    import pptx

    show = pptx.Presentation()
    for n in range(count):
        title, body = show.slides.add_slide(show.slide_layouts[1]).placeholders
        title.text, body.text = f"Slide {n}", "\n".join(sentence(n + line) for line in range(8))
    show.save(path)


def pdf(path, pages):
    from pypdf import PdfWriter
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    writer, fonts = PdfWriter(), b"<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for n in range(pages):
        page, content = writer.add_blank_page(600, 800), ContentStream(None, writer)
        page[NameObject("/Resources")] = DictionaryObject.read_from_stream(io.BytesIO(fonts), None)
        lines = "".join(f"({sentence(n + line)}) ' " for line in range(40))
        content.set_data(f"BT /F 10 Tf 14 TL 50 750 Td {lines}ET".encode())
        page.replace_contents(content)
    writer.write(path)


def database(path, rows):
    with sqlite3.connect(path) as tables:
        tables.execute("CREATE TABLE orders (id, note)")
        tables.executemany("INSERT INTO orders VALUES (?, ?)", ((n, sentence(n)) for n in range(rows)))
    tables.close()


def archive(path, files, mode="w"):
    with zipfile.ZipFile(path, "w") if path.suffix == ".zip" else tarfile.open(path, mode) as packed:
        for n in range(files):
            name = f"orders/{n // 100}/order{n}.txt"
            packed.writestr(name, sentence(n)) if path.suffix == ".zip" else packed.addfile(tarfile.TarInfo(name))


def mail(path, messages):
    box = mailbox.mbox(path)
    for n in range(messages):
        message = EmailMessage()
        message["From"], message["Subject"] = "quay@example.com", f"Größe {n}"
        message.set_content("".join(f"<p>{sentence(n + line)}</p>" for line in range(10)), "html", cte="base64")
        box.add(message)
    box.close()


def web_page(rows):
    cells = (f"<tr><td class=n>{n}<td><a href='https://example.com/{n}'>{sentence(n)}</a>" for n in range(rows))
    return f"<style>.old {{display: none}}</style><table>{''.join(cells)}</table>"


def letter(path, rows):
    message = EmailMessage()
    message["From"], message["Subject"] = "quay@example.com", "Orders"
    message.set_content(web_page(rows), "html")
    message.add_attachment(random.Random(0).randbytes(rows * 1000), "application", "pdf", filename="orders.pdf")
    path.write_bytes(bytes(message))


def outlook(path, rows):
    import msgforge

    message = msgforge.Message(subject="Orders", html_body=web_page(rows), to=[("quay@example.com", "Quay")])
    (attached := path.with_suffix(".pdf")).write_bytes(random.Random(0).randbytes(rows * 1000))
    message.attach(attached)
    message.save(path)


def notebook(path, cells):
    plot = {"output_type": "display_data", "data": {"image/png": "A" * 20_000}}
    found = [{"cell_type": "code", "source": sentence(n) * 4, "outputs": [plot]} for n in range(cells)]
    path.write_text(json.dumps({"cells": found}))


def photo(path, megapixels):
    from PIL import Image

    side = int(1000 * megapixels**0.5)
    Image.effect_noise((side // 8, side // 8), 40).resize((side, side)).convert("RGB").save(path)


def phone_photo(path, megapixels):
    photo(original := path.with_suffix(".jpg"), megapixels)
    subprocess.run(["heif-enc", "-p", "preset=ultrafast", "-o", path, original], check=True, capture_output=True)


def raw_photo(path, megapixels):
    import numpy
    import tifffile

    side = int(1000 * megapixels**0.5)
    with tifffile.TiffWriter(path) as file:
        file.write(numpy.zeros((side // 8, side // 8, 3), "uint8"), subfiletype=1, subifds=1)
        file.write(numpy.zeros((side, side), "uint16"), photometric="cfa", rowsperstrip=16)


def photo_edits(path, kilobytes):
    path.write_bytes(plistlib.dumps({"adjustmentData": random.Random(0).randbytes(kilobytes * 1000)}))


def noise(path, megabytes):
    path.write_bytes(random.Random(0).randbytes(megabytes * 10**6))


def converted(build, suffix):
    def convert(path, size):
        build(original := path.with_suffix(suffix), size)
        argv = ["soffice", "--headless", "--convert-to", path.suffix[1:], "--outdir", path.parent, original]
        subprocess.run(argv, check=True, capture_output=True)

    return convert


# By suffix: what makes the file, its usual size, and what that counts.
FORMATS = {
    "log": (log, 100_000, "lines"),
    "cp1252.csv": (partial(export, encoding="cp1252"), 20_000, "lines"),
    "utf-16.csv": (partial(export, encoding="utf-16"), 20_000, "lines"),
    "json": (one_line, 10_000, "items in one line"),
    "gz": (partial(log, opener=gzip.open), 100_000, "lines"),
    "bz2": (partial(log, opener=bz2.open), 20_000, "lines"),
    "xz": (partial(log, opener=partial(lzma.open, preset=1)), 20_000, "lines"),
    "pdf": (pdf, 50, "pages"),
    "docx": (word, 2000, "paragraphs"),
    "odt": (converted(word, ".docx"), 2000, "paragraphs"),
    "doc": (converted(word, ".docx"), 2000, "paragraphs"),
    "xlsx": (workbook, 5000, "rows"),
    "xlsb": (binary_workbook, 5000, "rows"),
    "ods": (converted(workbook, ".xlsx"), 5000, "rows"),
    "xls": (converted(workbook, ".xlsx"), 5000, "rows"),
    "pptx": (slides, 50, "slides"),
    "odp": (converted(slides, ".pptx"), 50, "slides"),
    "ppt": (converted(slides, ".pptx"), 50, "slides"),
    "eml": (letter, 1000, "rows of HTML, 1 MB attached"),
    "msg": (outlook, 1000, "rows of HTML, 1 MB attached"),
    "mbox": (mail, 500, "messages"),
    "ipynb": (notebook, 200, "cells"),
    "sqlite": (database, 50_000, "rows"),
    "zip": (archive, 5000, "files"),
    "tar": (archive, 5000, "files"),
    "tgz": (partial(archive, mode="w:gz"), 5000, "files"),
    **dict.fromkeys(("jpg", "png", "tiff", "bmp"), (photo, 5, "megapixels")),
    **dict.fromkeys(("gif", "webp", "avif"), (photo, 2, "megapixels")),
    "heic": (phone_photo, 5, "megapixels"),
    "dng": (raw_photo, 10, "megapixels"),
    "aae": (photo_edits, 5, "kB"),
    "bin": (noise, 10, "MB"),
}


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def cpu_seconds(processes):
    # These are the clocks that clock_getcpuclockid(3) gives. psutil counts only in hundredths of a second.
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


async def page_through(path):
    from callboard.toolkit import BoundedWorkspace

    workspace, times, start = BoundedWorkspace(path.parent), [], 1
    await workspace.read("data:application/octet-stream;base64,AAAAAA==")
    processes = [psutil.Process(), *psutil.Process().children()]
    assert len(processes) == 2, "The parser has not started."
    while start is not None:
        began = cpu_seconds(processes)
        page = await workspace.read(path.name, start=start, member="orders" if path.suffix == ".sqlite" else None)
        times.append(cpu_seconds(processes) - began)
        assert not {"corrupt", "too_large", "missing_extra", "misnamed"} & {
            warning.code for warning in page.warnings
        }, page.warnings
        start = page.next
    later = times[1:-1] or times[1:]  # The last page is a short one.
    third = len(later) // 3 + 1
    early, late = (f"{statistics.median(part) * 1000:.0f}" if part else "-" for part in (later[:third], later[-third:]))
    peak = max(map(peak_megabytes, processes))
    print(json.dumps([f"{times[0]:.2f}", f"{sum(times):.2f}", str(peak), early, late]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    parser.add_argument("--file", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.file:
        return asyncio.run(page_through(options.file))
    print("| Format | Usual size | First page, s | All pages, s | Peak, MB | Early and late page at ten times, ms |")
    print("|---|---|---|---|---|---|")
    for suffix in options.formats:
        build, size, unit = FORMATS[suffix]
        results = []
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                build(path := Path(folder, f"sample.{suffix}"), size * times)
                results.append(
                    json.loads(subprocess.check_output([sys.executable, __file__, "--file", os.fspath(path)]))
                )
        usual, large = results
        pairs = " | ".join(f"{usual[at]} / {large[at]}" for at in range(3))
        print(f"| {suffix} | {size:,} {unit} | {pairs} | {large[3]}, {large[4]} |", flush=True)
    return None


if __name__ == "__main__":
    main()
