"""A cell's full value together with what its number format adds: a unit, a percent sign, leading zeros or a date.

Excel rounds to the digits of the format and spells numbers and dates by the locale. Both lose meaning, so neither is
done here: 0.03512 in the format `0.0%` is 3.512%.
"""

import contextlib
import operator
import re
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900, from_excel

from callboard.toolkit.reading.notation import hidden

BUILT_IN = {
    **BUILTIN_FORMATS,
    44: '"$"#,##0.00',  # openpyxl's spelling of it lacks the semicolons.
    **dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd"),  # East Asian dates
}
TOKEN = re.compile(r'"[^"]*"?|[\\_*].|\[[^\]]*\]|General|[Ee][+-]0+|.', re.I | re.S)
SIGNS = re.compile("[()+−–-]")
DIGITS = ("0", "#", "?", "@", "general")
COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}


class Section(NamedTuple):
    """The part of a format for one range of values: the text around and between its places for digits."""

    before: str
    places: tuple[str, ...]
    """The tokens from the first place for a digit to the last."""
    after: str
    power: int
    """The value is shown times ten to this power: 2 for a percentage, -3 for thousands."""
    condition: tuple[str, float] | None


def shown(value: float | str, code: str, from_1904: bool = False) -> str:
    if code in ("", "General", "@"):
        return value if isinstance(value, str) else plain(value)
    sections = _sections(code)
    if isinstance(value, str):
        section = sections[-1]
        if "@" in section.places:
            return (section.before + value + section.after).strip()
        return hidden(value) if len(sections) == 4 and not section.before else value
    if kind := _time_kind(code):
        with contextlib.suppress(OverflowError, ValueError):
            epoch = CALENDAR_MAC_1904 if from_1904 else CALENDAR_WINDOWS_1900
            # A sum of hours that passes a day is no date in 1900.
            is_duration = kind == "duration" or (kind == "time" and 1 <= value < 1000)
            return moment(from_excel(value, epoch, timedelta=is_duration))
        return plain(value)
    return _number(value, _section_for(value, sections), sections[0])


def plain(number: float) -> str:
    """With the 15 digits that spreadsheets keep, and every digit of a whole number."""
    return str(int(number)) if abs(number) < 2**63 and number == int(number) else f"{number:.15g}"


def moment(value: object) -> str:
    """A date, a time or a duration in the one spelling that does not depend on a locale."""
    match value:
        case datetime():
            return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _section_for(value: float, sections: list[Section]) -> Section:
    if any(section.condition for section in sections):
        fitting = (s for s in sections if not s.condition or COMPARE[s.condition[0]](value, s.condition[1]))
        return next(fitting, sections[0])
    return (
        sections[1] if value < 0 and len(sections) > 1 else sections[2] if not value and sections[2:] else sections[0]
    )


def _number(value: float, section: Section, usual: Section) -> str:
    before, places, after, power, _ = section
    if not places:
        if not (text := before.strip()):
            return hidden(plain(value))
        return plain(value) if text in ("-", "–") else f"{plain(value)} [shown as {text}]"
    sign, digits = "-" * (value < 0), plain(abs(value))
    if power:
        digits = f"{Decimal(digits).scaleb(power).normalize():f}"
    if power < 0:  # The stored value stands beside it in full, so this may be rounded as it is on the sheet.
        decimals = sum(token in DIGITS for token in dropwhile(lambda token: token != ".", places))
        with localcontext(rounding=ROUND_HALF_UP):
            digits = f"{Decimal(digits):.{decimals}f}"
    whole = places[: places.index(".")] if "." in places else places
    if digits.isdigit() and "/" not in places and any(token not in (*DIGITS, ",") for token in whole):
        return (sign + before + _in_mask(digits, whole) + after).strip()
    if "/" not in places:
        integer, point, fraction = digits.partition(".")
        digits = integer.zfill(whole.count("0")) + point + fraction
    if value <= 0 and section is not usual:
        if value and _unit(section) != _unit(usual):  # Such as "Cr" or an arrow, which stands in place of the minus.
            return f"{plain(value)} [shown as {(before + digits + after).strip()}]"
        # Accountants write a minus as brackets, and a zero as a dash.
        after = after.removesuffix("-").replace(")", "", "(" in before)
        before = SIGNS.sub("", before)
    text = (sign + before.lstrip() + digits + after).strip()
    return f"{plain(value)} [shown as {text}]" if power < 0 else text


def _unit(section: Section) -> str:
    return "".join(SIGNS.sub("", section.before + section.after).split())


def _in_mask(digits: str, places: tuple[str, ...]) -> str:
    """A postcode or a telephone number. The digits fill the places from the right."""
    text = ""
    for token in reversed(places):
        if token in DIGITS:
            text, digits = (digits[-1:] or "0" * (token == "0")) + text, digits[:-1]
        else:
            text = _literal(token) + text
    return digits + text


@lru_cache(maxsize=4096)
def _time_kind(code: str) -> str:
    bare = re.sub(r'"[^"]*"|[\\_*].|General', "", code, flags=re.I)
    if is_timedelta_format(bare):
        return "duration"
    if not is_date_format(bare) or "#" in bare:
        return ""
    return "date" if re.search("[dy]|mmm", re.sub(r"\[.*?\]", "", bare), re.I) else "time"


@lru_cache(maxsize=4096)
def _sections(code: str) -> list[Section]:
    parts: list[list[str]] = [[]]
    for token in TOKEN.findall(code):
        if token == ";":
            parts.append([])
        elif not re.fullmatch("[Ee][+-]0+", token):
            parts[-1].append("general" if token.lower() == "general" else token)
    return [_section(tokens) for tokens in parts]


def _section(tokens: list[str]) -> Section:
    found = [at for at, token in enumerate(tokens) if token in DIGITS]
    first, end = (found[0], found[-1] + 1) if found else (len(tokens), len(tokens))
    first -= tokens[first - 1 : first] == ["."]
    while "/" in tokens[first : end + 1] and end < len(tokens) and tokens[end] in "/123456789":
        end += 1  # A fraction with a fixed denominator.
    commas = len(re.split("[^,]", "".join(tokens[end:]))[0])
    tests = (re.fullmatch(r"\[(<>|[<>]=?|=) *(-?\d+\.?\d*)\]", token) for token in tokens)
    condition = next(((test[1], float(test[2])) for test in tests if test), None)
    before, after = ("".join(map(_literal, side)) for side in (tokens[:first], tokens[end + commas :]))
    return Section(before, tuple(tokens[first:end]), after, 2 * tokens.count("%") - 3 * commas, condition)


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":  # A colour, a condition or padding.
        return ""
    return token.strip('"') if token[0] == '"' else token[-1]
