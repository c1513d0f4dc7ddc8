"""Twenty small file jobs, generated from a seed and scored by a program from the answer and the files."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from openpyxl import Workbook
from pydantic import BaseModel

from callboard.hosts.cli.demo.files import write_pdf

PLACES = ["Alder", "Birch", "Cedar", "Damson", "Elm", "Fir", "Hazel", "Juniper", "Larch", "Maple", "Rowan", "Spruce"]
GOODS = ["bolts", "hinges", "lamps", "ropes", "valves", "pulleys", "brushes", "ladders"]
KINDS = ("txt", "pdf", "xlsx")


class Order(BaseModel):
    number: int
    item: str
    quantity: int


@dataclass
class Job:
    name: str
    goal: str
    passes: Callable[[object, Path], bool]
    """Takes the answer and the job's folder."""
    solve: Callable[[Path], object]
    """Does the job rightly and returns the answer, which shows that it can be passed."""
    output: type | None = None


def save(path, facts):
    """The same facts as lines of text, a PDF or a sheet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{name}: {value}" for name, value in facts.items()]
    if path.suffix == ".pdf":
        write_pdf(path, lines)
    elif path.suffix == ".xlsx":
        book = Workbook()
        for row in facts.items():
            book.active.append(row)
        book.save(path)
    else:
        path.write_text("\n".join(lines) + "\n")


def numbers(text):
    return {int(found.replace(",", "")) for found in re.findall(r"\d{1,3}(?:,\d{3})+|\d+", str(text))}


def named(places, text):
    return [place for place in places if re.search(rf"(?<![a-z]){place}(?![a-z])", str(text), re.I)]


def last_number(text):
    """Those under 100 count branches or files, never units."""
    found = (float(found.replace(",", "")) for found in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", str(text)))
    return [number for number in found if number >= 100][-1:]


def text_of(path):
    return path.read_text() if path.is_file() else ""


def look_up(rng, folder, kind):
    stock = dict(zip(rng.sample(GOODS, 5), rng.sample(range(100, 999), 5), strict=True))
    item = rng.choice(list(stock))
    save(folder / "stores" / f"stock.{kind}", stock)
    save(folder / "opening_hours.txt", {"Weekdays": "9 to 17"})
    return (
        f"How many {item} are in stock?",
        lambda answer, _: numbers(answer) & set(stock.values()) == {stock[item]},
        lambda _: stock[item],
    )


def compare(rng, folder, kind):
    prices = dict(zip(rng.sample(PLACES, 2), rng.sample(range(1000, 9999), 2), strict=True))
    for supplier, price in prices.items():
        save(folder / f"quote_{supplier.lower()}.{kind}", {"Supplier": supplier, "Price": price})
    cheaper = min(prices, key=prices.get)
    return (
        "Which supplier's quote is cheaper? Answer with the supplier's name only.",
        lambda answer, _: named(prices, answer) == [cheaper],
        lambda _: cheaper,
    )


def extract(rng, folder, kind):
    order = Order(number=rng.randrange(10_000, 99_999), item=rng.choice(GOODS), quantity=rng.randrange(2, 90))
    save(folder / f"order.{kind}", {"Order number": order.number, "Item": order.item, "Quantity": order.quantity})
    return "Extract the order's number, item and quantity.", lambda answer, _: answer == order, lambda _: order, Order


def write(rng, folder, kind):
    code, other = rng.sample(range(1000, 9999), 2)
    save(folder / f"site.{kind}", {"Site": rng.choice(PLACES), "Door code": code, "Locker": other})
    return (
        f"Write the door code from site.{kind}, and nothing else, to a new file code.txt.",
        lambda _, folder: text_of(folder / "code.txt").strip() == str(code),
        lambda folder: (folder / "code.txt").write_text(str(code)),
    )


def edit(rng, folder, kind):
    old, new = rng.sample(range(2000, 9000), 2)
    before = f"[server]\nname = {rng.choice(PLACES)}\nport = {old}\nworkers = {rng.randrange(2, 9)}\n"
    (folder / "server.ini").write_text(before)
    save(folder / f"request.{kind}", {"Change": "move the server", "New port": new})
    after = before.replace(str(old), str(new))
    return (
        f"Set the port in server.ini to the new port that request.{kind} asks for. Change nothing else.",
        lambda _, folder: text_of(folder / "server.ini").strip() == after.strip(),
        lambda folder: (folder / "server.ini").write_text(after),
    )


def branches(rng, folder, kind):
    sales = dict(zip(rng.sample(PLACES, 4), rng.sample(range(110, 990, 10), 4), strict=True))
    for n, (branch, sold) in enumerate(sales.items()):
        save(folder / "branches" / f"report_{n + 1}.{kind or KINDS[n % 3]}", {"Branch": branch, "Units sold": sold})
    return sales


def wide_best(rng, folder, kind):
    sales = branches(rng, folder, kind)
    best = max(sales, key=sales.get)
    return (
        "Each file in branches/ reports one branch. Which branch sold the most units? Answer with its name only.",
        lambda answer, _: named(sales, answer) == [best],
        lambda _: best,
    )


def wide_total(rng, folder, kind):
    total = sum(branches(rng, folder, kind).values())
    return (
        "Each file in branches/ reports one branch. How many units did they sell in all?",
        lambda answer, _: last_number(answer) == [total],
        lambda _: total,
    )


def wide_table(rng, folder, kind):
    sales = branches(rng, folder, kind)

    def passes(_, folder):
        cells = (line.partition(",") for line in text_of(folder / "summary.csv").splitlines())
        rows = [(named(sales, name), last_number(units)) for name, _, units in cells]
        return sorted(row for row in rows if any(row)) == sorted(([branch], [sold]) for branch, sold in sales.items())

    return (
        "Each file in branches/ reports one branch. Write summary.csv with a line of name,units for each branch.",
        passes,
        lambda folder: (folder / "summary.csv").write_text("".join(f"{b},{n}\n" for b, n in sales.items())),
    )


RECIPES = [
    *((recipe, kind) for recipe in (look_up, compare, extract, write, edit) for kind in KINDS),
    *((wide_best, "txt"), (wide_best, "pdf"), (wide_total, "xlsx"), (wide_total, None), (wide_table, None)),
]


def generate(seed, root):
    """The jobs, each with its files in a new folder under `root` that has the job's name."""
    for recipe, kind in RECIPES:
        name = f"{recipe.__name__}-{kind or 'mixed'}"
        (root / name).mkdir(parents=True)
        yield Job(name, *recipe(random.Random(f"{seed} {name}"), root / name, kind))
