"""Score `read` on a folder with a manifest.json, and compare its CPU time with MarkItDown's.

    python benchmarks/read_corpus.py FOLDER [--markitdown PYTHON]

The manifest is a list of {"file", "kind", "contains", "facts", "warning"}. A file passes if the kind is
right, each string of `contains` is in the text once whitespace is collapsed, each fact (pages, slides,
sheets, tables, entries, width, height) is in the metadata, and the warning is given. With no warning
listed, none may say that the file could not be read. PYTHON is an interpreter that has MarkItDown, which is
judged by `contains` alone. CPU time is that of a fresh process and its children, imports included.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

FAILURES = {"corrupt", "encrypted", "too_large", "unsupported"}


def read_with_callboard(folder, files):
    from callboard.toolkit import BoundedWorkspace
    from callboard.toolkit.reading import pool

    workspace = BoundedWorkspace(folder)

    async def read(file):
        pages = [await workspace.read(file)]
        while pages[-1].next is not None:
            pages.append(await workspace.read(file, start=pages[-1].next))
        facts = {}
        for about in filter(None, (pages[0].media, pages[0].document, pages[0].archive)):
            facts |= {name: len(v) if isinstance(v, tuple) else v for name, v in vars(about).items()}
        return {
            "kind": pages[0].kind,
            "text": "\n".join(page.text for page in pages),
            "warnings": [warning.code for page in pages for warning in page.warnings],
            "facts": facts,
        }

    with asyncio.Runner() as runner:
        results = each(files, lambda file: runner.run(read(file)))
    pool.close()
    return results


def read_with_markitdown(folder, files):
    from markitdown import MarkItDown

    converter = MarkItDown()
    return each(files, lambda file: {"text": converter.convert_local(str(Path(folder, file))).markdown})


def each(files, read):
    results = {}
    for file in files:
        try:
            results[file] = read(file)
        except Exception as error:
            results[file] = {"error": repr(error)[:200]}
    return results


def run(python, name, folder, files):
    """What one reader made of the files, and its CPU seconds."""
    done = subprocess.run(
        [python, __file__, folder, "--as", name],
        input=json.dumps(files),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def serve(name, folder):
    files = json.load(sys.stdin)
    read = {"callboard": read_with_callboard, "markitdown": read_with_markitdown}[name]
    results = read(folder, files)
    print("\n" + json.dumps([results, sum(os.times()[:4])]))


def lacking(entry, result):
    text = " ".join(result.get("text", "").split())
    return [f"lacks {wanted!r}" for wanted in entry["contains"] if " ".join(wanted.split()) not in text]


def faults(entry, result):
    if "error" in result:
        return [result["error"]]
    found = lacking(entry, result)
    if result["kind"] != entry["kind"]:
        found.append(f"kind is {result['kind']}")
    facts, warnings = result["facts"], set(result["warnings"])
    found += [f"{name} is {facts.get(name)}" for name, value in entry["facts"].items() if facts.get(name) != value]
    if entry["warning"] and entry["warning"] not in warnings:
        found.append(f"no {entry['warning']} warning")
    unwanted = (FAILURES | ({"ocr_needed"} if entry["kind"] == "pdf" else set())) - {entry["warning"]}
    return found + [f"warns {code}" for code in sorted(warnings & unwanted)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--markitdown", metavar="PYTHON")
    parser.add_argument("--as", dest="reader", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.reader:
        return serve(options.reader, options.folder)
    manifest = json.loads(Path(options.folder, "manifest.json").read_text(encoding="utf-8"))
    entries = {entry["file"]: entry for entry in manifest}
    ours, seconds = run(sys.executable, "callboard", options.folder, list(entries))
    misses = {file: found for file, entry in entries.items() if (found := faults(entry, ours[file]))}
    for file, found in misses.items():
        print(f"MISS {file}: {'; '.join(found)}")
    print(f"Callboard: {len(entries) - len(misses)} of {len(entries)} in {seconds:.1f} s of CPU")
    if options.markitdown:
        textual = [file for file, entry in entries.items() if entry["contains"]]
        theirs, _ = run(options.markitdown, "markitdown", options.folder, textual)
        passed = [file for file in textual if not lacking(entries[file], theirs[file])]
        print(f"MarkItDown: {len(passed)} of the {len(textual)} that have text to find")
        both = [file for file in passed if file not in misses]
        for name, python in (("callboard", sys.executable), ("markitdown", options.markitdown)):
            whole = min(run(python, name, options.folder, both)[1] for _ in range(3))
            start = min(run(python, name, options.folder, [])[1] for _ in range(3))
            print(f"{name}: {whole:.2f} s of CPU on the {len(both)} files both read ({start:.2f} s to start)")
    return None


if __name__ == "__main__":
    main()
