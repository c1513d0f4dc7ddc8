"""`callboard read`: a file as an agent would get it."""

from typing import Annotated

import typer


def read(
    file: Annotated[str, typer.Argument(help="A file of any kind, or a data: URL.")],
    start: Annotated[str | None, typer.Option(help="The line, page or slide to start at.")] = None,
    limit: Annotated[int | None, typer.Option(help="How many lines, pages or slides at most.")] = None,
    member: Annotated[str | None, typer.Option(help="A file in an archive, a sheet or a table.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The encoding of a text file.")] = None,
    ocr: Annotated[bool, typer.Option("--ocr", help="Read scans and pictures with Tesseract.")] = False,
    anchors: Annotated[bool, typer.Option("--anchors", help="Show the line anchors that edit takes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
) -> None:
    """Show a file as text: PDF, Office, pictures, archives, SQLite and more."""
    import asyncio
    import dataclasses
    import json
    import os
    from pathlib import Path

    from callboard.hosts.cli.terminal import safe, say
    from callboard.toolkit import BoundedWorkspace, TesseractOcr
    from callboard.toolkit.bounds import URI

    root, name = Path(), file
    if not URI.match(file) and not file.lower().startswith("data:"):
        place = Path(os.path.realpath(file))
        root = next(folder for folder in (*place.parents, place) if os.path.isdir(folder))
        name = str(place)
    workspace = BoundedWorkspace(root, ocr=TesseractOcr() if ocr else None)
    page = asyncio.run(workspace.read(name, start=start, limit=limit, member=member, encoding=encoding))
    if as_json:
        fields = dataclasses.asdict(page)
        del fields["picture"]
        typer.echo(json.dumps(fields, indent=2))
        return
    text = dataclasses.replace(page, warnings=(), next=None).render() if anchors else page.text
    # As bytes, so that a redirected file is UTF-8 whatever the locale.
    typer.echo(safe((text if "\n" in text else text.replace("\r", "\n")).rstrip("\r\n")).encode())
    for warning in page.warnings:
        say(f"{warning.code}: {warning.message}")
    if page.next is not None:
        say(f"There is more. Read on with --start {page.next}")
