"""The demo's invoices and ledger. The suppliers are made up."""

import contextlib
import hashlib
from pathlib import Path

from openpyxl import Workbook
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from callboard.errors import ConfigurationError

REPORT_HASH = ".callboard/demo-report.sha256"
# Number, supplier, total on the invoice, total in the ledger. None: that side does not have it.
BOOKS = [
    ("INV-1001", "Limelight Lamps", 1250.00, 1250.00),
    ("INV-1002", "Greasepaint Supplies", 489.90, 498.90),
    ("INV-1003", "Flats and Fly Lines", 3120.50, 3120.50),
    ("INV-1004", "Second Act Costumes", 760.00, None),
    ("INV-1005", "Footlight Printing", 215.25, 215.25),
    ("INV-1006", "Trapdoor Timber", None, 940.00),
]


def make(folder: Path) -> None:
    """Write the invoices and the ledger, each unless the folder has its own."""
    _remove_last_report(folder)
    if not (folder / "invoices").exists():
        (folder / "invoices").mkdir()
        for number, supplier, total, _ in BOOKS:
            if total is not None:
                lines = [supplier, f"Invoice: {number}", "For goods delivered", f"Total due: {total:,.2f} USD"]
                write_pdf(folder / "invoices" / f"{number}.pdf", lines)
    if not (folder / "ledger.xlsx").exists():
        book = Workbook()
        sheet = book.worksheets[0]
        sheet.append(["Invoice", "Supplier", "Amount"])
        for number, supplier, _, booked in BOOKS:
            if booked is not None:
                sheet.append([number, supplier, booked])
        book.save(folder / "ledger.xlsx")


def remember_report(folder: Path) -> None:
    """Note what the team wrote, so that the next demo can tell it from someone's own file."""
    with contextlib.suppress(OSError):
        (folder / REPORT_HASH).write_text(hashlib.sha256((folder / "report.md").read_bytes()).hexdigest())


def _remove_last_report(folder: Path) -> None:
    report, noted = folder / "report.md", folder / REPORT_HASH
    if report.exists():
        if not noted.exists() or noted.read_text() != hashlib.sha256(report.read_bytes()).hexdigest():
            raise ConfigurationError(f"The demo would replace {report}. Move that file, or give another --dir.")
        report.unlink()


def write_pdf(path: Path, lines: list[str]) -> None:
    def names(**entries: str) -> DictionaryObject:
        return DictionaryObject({NameObject(f"/{key}"): NameObject(f"/{value}") for key, value in entries.items()})

    writer = PdfWriter()
    page = writer.add_blank_page(595, 842)
    fonts = DictionaryObject({NameObject("/F1"): names(Type="Font", Subtype="Type1", BaseFont="Helvetica")})
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    text = " ".join(f"<{line.encode('latin-1').hex()}> Tj T*" for line in lines)
    content = ContentStream(None, writer)
    content.set_data(f"BT /F1 12 Tf 20 TL 72 760 Td {text} ET".encode())
    page.replace_contents(content)
    writer.write(path)
