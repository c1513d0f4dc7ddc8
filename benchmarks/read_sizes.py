"""Time `read` on generated files of each format, at a usual size and at ten times that.

    python benchmarks/read_sizes.py [FORMAT ...]

Each file is paged through to its end by a fresh process, whose parser has been started on a small file. The peak is
that of the larger of the two processes. LibreOffice (`soffice`) makes the OpenDocument and Office 97 files.
"""

import argparse
import asyncio
import gzip
import io
import json
import mailbox
import os
import sqlite3
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from email.message import EmailMessage
from pathlib import Path

import psutil


def sentence(n):
    return f"Order {n} of {n * 7919 % 10007} crates left the quay on day {n % 365} and was paid in full."


def log(path, lines):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as file:
        file.writelines(f"{sentence(n)}\n" for n in range(lines))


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


def archive(path, files):
    with zipfile.ZipFile(path, "w") if path.suffix == ".zip" else tarfile.open(path, "w:gz") as packed:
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


def notebook(path, cells):
    plot = {"output_type": "display_data", "data": {"image/png": "A" * 20_000}}
    found = [{"cell_type": "code", "source": sentence(n) * 4, "outputs": [plot]} for n in range(cells)]
    path.write_text(json.dumps({"cells": found}))


def photo(path, megapixels):
    from PIL import Image

    side = int(1000 * megapixels**0.5)
    Image.effect_noise((side // 8, side // 8), 40).resize((side, side)).convert("RGB").save(path)


def converted(build, suffix):
    def convert(path, size):
        build(original := path.with_suffix(suffix), size)
        argv = ["soffice", "--headless", "--convert-to", path.suffix[1:], "--outdir", path.parent, original]
        subprocess.run(argv, check=True, capture_output=True)

    return convert


# By suffix: what makes the file, its usual size, and what that counts.
FORMATS = {
    "log": (log, 100_000, "lines"),
    "gz": (log, 100_000, "lines"),
    "pdf": (pdf, 50, "pages"),
    "docx": (word, 2000, "paragraphs"),
    "odt": (converted(word, ".docx"), 2000, "paragraphs"),
    "doc": (converted(word, ".docx"), 2000, "paragraphs"),
    "xlsx": (workbook, 5000, "rows"),
    "ods": (converted(workbook, ".xlsx"), 5000, "rows"),
    "xls": (converted(workbook, ".xlsx"), 5000, "rows"),
    "pptx": (slides, 50, "slides"),
    "odp": (converted(slides, ".pptx"), 50, "slides"),
    "ppt": (converted(slides, ".pptx"), 50, "slides"),
    "mbox": (mail, 500, "messages"),
    "ipynb": (notebook, 200, "cells"),
    "sqlite": (database, 50_000, "rows"),
    "zip": (archive, 5000, "files"),
    "tgz": (archive, 5000, "files"),
    "jpg": (photo, 5, "megapixels"),
    "png": (photo, 5, "megapixels"),
}


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


async def page_through(path):
    from callboard.toolkit import BoundedWorkspace

    workspace, times, start = BoundedWorkspace(path.parent), [], 1
    await workspace.read("data:application/octet-stream;base64,AAAAAA==")
    while start is not None:
        began = time.perf_counter()
        page = await workspace.read(path.name, start=start, member="orders" if path.suffix == ".sqlite" else None)
        times.append(time.perf_counter() - began)
        assert not {"corrupt", "too_large"} & {warning.code for warning in page.warnings}, page.warnings
        start = page.next
    later = times[1:-1] or times[1:]  # The last page is a short one.
    third = len(later) // 3 + 1
    early, late = (f"{statistics.median(part) * 1000:.0f}" if part else "-" for part in (later[:third], later[-third:]))
    peak = max(map(peak_megabytes, [psutil.Process(), *psutil.Process().children()]))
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
