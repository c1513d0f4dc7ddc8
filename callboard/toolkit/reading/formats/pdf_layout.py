"""From the glyphs of a PDF page to lines and tables.

A PDF knows no words, columns or powers, only where each glyph is. The text keeps the order in which it was drawn, which
is the order of reading in nearly all files. All distances here are in ems, the size of the text.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, takewhile

from callboard.toolkit.reading.formats.pdf_glyphs import Drawing, Field, Glyph, Rule
from callboard.toolkit.reading.notation import MERGED_LEFT, PLAIN, Look, Run, Script, join, table_row

WORD_GAP, CELL_GAP, WIDE_GAP = 0.15, 0.8, 2.0
SCRIPT_SHIFT, LINE_SHIFT = 0.12, 0.65
LIST_LABEL = re.compile(r"\W|\(?(\d{1,3}|[a-zA-Z]|[ivx]+)[.)]|\d{1,2}(\.\w{1,3})+\.?")
ACCENTS = dict(zip("´¨ˆ˜ˇ˚¸", "\u0301\u0308\u0302\u0303\u030c\u030a\u0327", strict=True))
RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
Columns = list[tuple[float, float]]
"""Where each column of a table begins and ends."""


@dataclass
class Phrase:
    """Glyphs that follow each other without a wide gap: a line of a paragraph or of a cell."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    angle: int


@dataclass
class Line:
    phrases: list[Phrase] = field(default_factory=list)
    is_prose: bool = False

    @property
    def first(self) -> Phrase:
        return self.phrases[0]

    def reaches_into(self, left: float, right: float) -> bool:
        return any(left <= each.right and each.left <= right for each in self.phrases)

    def takes(self, phrase: Phrase) -> bool:
        first = self.first
        level = first.angle == phrase.angle and abs(first.baseline - phrase.baseline) < 0.35 * first.size
        return level and all(phrase.left >= each.right - 1 or phrase.right <= each.left + 1 for each in self.phrases)


def page_text(drawing: Drawing, fields: list[Field], running: Columns) -> str:
    """`running` has the columns of the longest table on the page before, and is given those of this page's."""
    lines: list[Line] = []
    for glyphs in _runs_of_glyphs(_with_fractions(drawing)):
        phrase = _phrase(glyphs, drawing.rules)
        if not lines or not lines[-1].takes(phrase):
            lines.append(Line())
        lines[-1].phrases.append(phrase)
    rows = _rows(_stacks(lines))
    for entry in sorted(fields, key=lambda entry: -entry.box[3]):
        _place(entry, rows)
    blocks = [(block, _table_columns(block, running)) for block in _blocks(rows) if block]
    running[:] = max(blocks, key=lambda each: len(each[0]) * bool(each[1]))[1] if blocks else []
    texts: list[str] = []
    for (_, before), (block, columns) in pairwise([([], []), *blocks]):
        texts += [""] * bool(before and columns)
        texts += _table(block, columns) if columns else (" ".join(each.text for each in row.phrases) for row in block)
    return "\n".join(texts)


def _place(entry: Field, rows: list[Line]) -> None:
    """Put a field where it stands on the page. Its own name, such as "Text7", often says less than the words there."""
    left, low, right, high = entry.box
    upright = [row for row in rows if not row.first.angle]

    def distance(row: Line) -> float:
        return min(max(each.left - right, left - each.right, 0) for each in row.phrases)

    level = [row for row in upright if max(low, high - 30) < row.first.baseline + row.first.size / 3 < high]
    if level:
        row = min(level, key=distance)
        row.phrases.append(replace(row.first, text=entry.text, left=left, right=right))
        row.phrases.sort(key=lambda phrase: phrase.left)
        return
    above = [row for row in upright if row.first.baseline + row.first.size / 3 >= high]
    nearest = min(above, key=lambda row: row.first.baseline + distance(row) / 10, default=None)
    place = next((at + 1 for at, row in enumerate(rows) if row is nearest), 0 if upright else len(rows))
    rows.insert(place, Line([Phrase(entry.text, left, right, max(low, high - 14) + 3, 10, 0)]))


def _with_fractions(drawing: Drawing) -> list[Glyph]:
    """The glyphs, with one in place of each fraction. Its upper half would pass for a power."""
    glyphs, done, at = drawing.glyphs, list[Glyph](), 0
    while at < len(glyphs):
        below = glyphs[at]
        drop = done[-1].baseline - below.baseline if done and not below.angle else 0
        heights = range(int(below.baseline), int(done[-1].baseline) + 1) if 0 < drop < min(2 * below.size, 99) else ()
        for bar in (rule for height in heights for rule in drawing.rules.get(height, ())):
            upper = list(takewhile(partial(_is_stacked, bar, 1), reversed(done[-80:])))[::-1]
            lower = list(takewhile(partial(_is_stacked, bar, -1), glyphs[at : at + 80]))
            # Unlike a line in a table or under a sum, the bar stands within a line of text.
            around = [*done[-len(upper) - 1 : -len(upper)], *glyphs[at + len(lower) : at + len(lower) + 1]]
            level = [each for each in around if 0.1 < (bar.height - each.baseline) / (each.size or 1) < 0.5]
            near = [each for each in level if max(bar.left - each.right, each.left - bar.right) < CELL_GAP * each.size]
            if near and all("".join(each.text for each in half).strip() for half in (upper, lower)):
                text = rf"$\frac{{{_phrase(upper, {}).text}}}{{{_phrase(lower, {}).text}}}$"
                done[-len(upper) :] = [near[0]._replace(text=text, left=bar.left, right=bar.right)]
                drawing.rules[math.floor(bar.height)].remove(bar)
                at += len(lower)
                break
        else:
            done.append(below)
            at += 1
    return done


def _is_stacked(bar: Rule, side: int, glyph: Glyph) -> bool:
    within = bar.left - 1 < glyph.left and glyph.right < bar.right + 1
    return within and 0 < side * (glyph.baseline - bar.height) < 1.5 * glyph.size


def _runs_of_glyphs(glyphs: list[Glyph]) -> Iterator[list[Glyph]]:
    run: list[Glyph] = []
    last = None
    for glyph in glyphs:
        if glyph.text.isspace():
            run += [glyph] * bool(run)
            continue
        if last:
            em = max(last.size, glyph.size)
            gap = max(glyph.left - last.right, last.left - glyph.right)
            apart = gap > em * (WIDE_GAP if glyph.recognized else CELL_GAP)
            if apart or glyph.angle != last.angle or abs(glyph.baseline - last.baseline) > LINE_SHIFT * em:
                yield run
                run = []
            elif glyph.text == last.text and abs(glyph.left - last.left) < 0.08 * em < glyph.right - glyph.left:
                continue  # Drawn twice, to look bold.
        run.append(last := glyph)
    if run:
        yield run


def _phrase(glyphs: list[Glyph], rules: dict[int, list[Rule]]) -> Phrase:
    inked = [glyph for glyph in glyphs if not glyph.text.isspace()]
    size = max(glyph.size for glyph in inked) or 1
    baselines = Counter(round(glyph.baseline, 1) for glyph in inked if glyph.size > 0.9 * size or size == 1)
    baseline = baselines.most_common(1)[0][0]
    left, right = min(glyph.left for glyph in inked), max(glyph.right for glyph in inked)
    heights = range(math.floor(baseline + 0.15 * size), math.floor(baseline + 0.5 * min(size, 100)) + 1)
    # A line that runs on past the text belongs to a table or a figure.
    strikes = [
        rule
        for height in heights
        for rule in rules.get(height, ())
        if 0.15 * size < rule.height - baseline < 0.5 * size and left - size < rule.left and rule.right < right + size
    ]
    backwards = any(re.match(f"[{RIGHT_TO_LEFT}]", glyph.text) for glyph in inked)
    runs: list[Run] = []
    end = math.inf
    for glyph in sorted(glyphs, key=lambda glyph: glyph.left) if backwards else glyphs:
        middle = (glyph.left + glyph.right) / 2
        struck = not glyph.angle and any(r.left < middle < r.right and r.height > glyph.baseline for r in strikes)
        script = _script(glyph, baseline, size)
        marked = script or struck or glyph.hidden or glyph.white
        look = Look(script, struck, glyph.hidden, white=glyph.white) if marked else PLAIN
        if glyph.left - end > WORD_GAP * size:
            runs.append((" ", look if runs[-1][1] == look else PLAIN))
        runs.append((glyph.text[::-1] if backwards else glyph.text, look))
        end = glyph.right
    text = _in_reading_order("".join(text for text, _ in runs)) if backwards else join(runs)
    return Phrase(_with_accents(re.sub(" +", " ", text).strip()), left, right, baseline, size, inked[0].angle)


def _script(glyph: Glyph, baseline: float, size: float) -> Script:
    shift = (glyph.baseline - baseline) / size
    least = SCRIPT_SHIFT if glyph.size < 0.9 * size else 2 * SCRIPT_SHIFT
    if glyph.recognized or abs(shift) < least * (0.6 if shift < 0 else 1) or glyph.text in ACCENTS:
        return ""
    return "^" if shift > 0 else "_"


def _with_accents(text: str) -> str:
    """TeX draws an accent, and then the letter under it."""
    return re.sub(
        "([¨ˆ˜ˇ˚¸]|´(?=[aeiouyAEIOU]))([A-Za-z])", lambda m: unicodedata.normalize("NFC", m[2] + ACCENTS[m[1]]), text
    )


def _in_reading_order(seen: str) -> str:
    """Hebrew and Arabic are read from the right, and the numbers and Latin words within them from the left."""
    return re.sub(r"[A-Za-z\d](?:[A-Za-z\d.,:/%@ -]*[A-Za-z\d])?", lambda found: found[0][::-1], seen[::-1])


def _stacks(lines: list[Line]) -> list[list[Line]]:
    """Lines that were drawn one below the other. A stack of long ones is prose."""
    stacks: list[list[Line]] = []
    for line in lines:
        above = stacks[-1][-1] if stacks else line
        below = 0 < above.first.baseline - line.first.baseline < 5 * line.first.size
        if not (below and line.first.left < above.phrases[-1].right and above.first.left < line.phrases[-1].right):
            stacks.append([])
        stacks[-1].append(line)
    for stack in stacks:
        long = sum(
            len(line.phrases) == 1 and line.first.right - line.first.left > 10 * line.first.size for line in stack
        )
        for line in stack:
            line.is_prose = long >= 5 and 2 * long > len(stack)
    return stacks


def _rows(stacks: list[list[Line]]) -> list[Line]:
    """Join what stands side by side but was drawn apart, as the cells of a table and the entries in a form are.

    What stands beside prose is another column of the page, unless it is no prose and is level with it throughout.
    """
    rows: list[Line] = []
    by_height: dict[int, list[Line]] = defaultdict(list)

    def beside(line: Line) -> Line | None:
        height = round(line.first.baseline / 4)
        level = (row for near in (height, height - 1, height + 1) for row in by_height[near][-8:])
        return next((row for row in level if all(map(row.takes, line.phrases))), None)

    for stack in stacks:
        partners = [beside(line) for line in stack]
        throughout = all(
            row and abs(row.first.baseline - line.first.baseline) < 1.5
            for row, line in zip(partners, stack, strict=True)
        )
        for row, line in zip(partners, stack, strict=True):
            if row and row.is_prose + line.is_prose <= throughout:
                row.phrases += line.phrases
            else:
                rows.append(line)
                by_height[round(line.first.baseline / 4)].append(line)
    for row in rows:
        row.phrases.sort(key=lambda phrase: phrase.left)
        if len(row.phrases) == 2 and _is_list_item(row):
            label = row.phrases.pop(0)
            row.first.text, row.first.left = f"{label.text} {row.first.text}", label.left
    return rows


def _is_list_item(row: Line) -> bool:
    label, text = (phrase.text for phrase in row.phrases)
    return bool(LIST_LABEL.fullmatch(label)) and not text[:1].isdigit() and _widest_gap(row) < 2 * WIDE_GAP


def _widest_gap(row: Line) -> float:
    return max(((b.left - a.right) / a.size for a, b in pairwise(row.phrases)), default=0)


def _blocks(rows: list[Line]) -> Iterator[list[Line]]:
    """Rows of several cells that lie close together, with the single lines among them; and other lines alone."""
    block: list[Line] = []
    singles: list[Line] = []
    for row in rows:
        if block and not _goes_on(block, singles, row):
            yield from _ended(block, singles)
            block, singles = [], []
        if len(row.phrases) > 1:
            block += [*singles, row]
            singles = []
        elif block:
            singles.append(row)
        else:
            yield [row]
    yield from _ended(block, singles)


def _goes_on(block: list[Line], singles: list[Line], row: Line) -> bool:
    last, split = (singles or block)[-1].first, len(row.phrases) > 1
    near = min(abs(row.first.baseline - each.first.baseline) for each in [*block[-1:], *singles[-20:]]) / last.size
    if split and near > 2.5 and not singles and len(block) > 1 and _starts_anew(block, row):
        return False
    at_margin = sum(single.first.left < block[0].first.right for single in singles)
    return row.first.angle == last.angle and near < (5 if split else 2.5) and at_margin <= 3


def _starts_anew(block: list[Line], row: Line) -> bool:
    """Whether a row that follows a gap starts at another place than all before it, and has a column that they lack."""
    if any(abs(each.left - row.first.left) < 1 for earlier in block for each in earlier.phrases):
        return False
    return not all(any(earlier.reaches_into(each.left, each.right) for earlier in block) for each in row.phrases)


def _ended(block: list[Line], singles: list[Line]) -> Iterator[list[Line]]:
    """The last row's cells can run on over more lines. What starts in the first column is no longer the table."""
    inside = list(takewhile(lambda line: line.first.left > block[0].first.right, singles))
    yield block + inside
    yield from ([line] for line in singles[len(inside) :])


def _table_columns(rows: list[Line], running: Columns) -> Columns:
    """Empty if the rows are no table."""
    split = [row for row in rows if len(row.phrases) > 1]
    # Justified text has wide spaces too, but they are narrower than a table's and do not line up.
    edges = Counter(round(edge) for row in split for a, b in pairwise(row.phrases) for edge in (-a.right, b.left))
    lined_up = max(edges.values(), default=0) >= max(3, len(rows) / 2)
    if not lined_up and all(_widest_gap(row) < WIDE_GAP for row in split):
        return []
    columns = _columns(split)
    # A table that runs on without its headings keeps a column in which this page has nothing.
    met = [[old for old in running if min(abs(old[0] - left), abs(old[1] - right)) < 1] for left, right in columns]
    kept = {old for each in met for old in each}
    if len(split) > 1 and len(kept) == len(columns) and all(len(each) == 1 for each in met):
        others = (old for old in running if not any(old[0] < right and left < old[1] for left, right in columns))
        return sorted([*columns, *others])
    return columns


def _table(rows: list[Line], columns: Columns) -> Iterator[str]:
    for row in sorted(rows, key=lambda row: -row.first.baseline):
        cells = [""] * len(columns)
        for phrase in row.phrases:
            overlaps = [min(right, phrase.right) - max(left, phrase.left) for left, right in columns]
            place = next((at for at, overlap in enumerate(overlaps) if overlap > 0), overlaps.index(max(overlaps)))
            cells[place] = f"{cells[place].removeprefix(MERGED_LEFT)} {phrase.text}".lstrip()
            for at, (left, right) in enumerate(columns):
                if at > place and overlaps[at] > (right - left) / 2:
                    cells[at] = cells[at] or MERGED_LEFT
        yield table_row(cells)


def _columns(rows: list[Line]) -> Columns:
    """The fullest rows decide, so that a cell which spans columns joins none."""
    columns: Columns = []
    for row in sorted(rows, key=lambda row: -len(row.phrases)):
        for phrase in row.phrases:
            met = [(left, right) for left, right in columns if left < phrase.right and phrase.left < right]
            if not met:
                columns.append((phrase.left, phrase.right))
            elif len(met) == 1:
                columns[columns.index(met[0])] = min(met[0][0], phrase.left), max(met[0][1], phrase.right)
    columns.sort()
    # A heading need not overlap what it heads: it can be set left above amounts that are set right.
    users = [[n for n, row in enumerate(rows) if row.reaches_into(*column)] for column in columns]
    at = 1 - (users[0][0] == 0)  # A first column often has no heading.
    while at + 1 < len(columns):
        heading, body = sorted(users[at : at + 2])
        if len(heading) == 1 and heading[0] < body[0]:
            columns[at : at + 2], users[at : at + 2] = [(columns[at][0], columns[at + 1][1])], [heading + body]
        at += 1
    return columns
