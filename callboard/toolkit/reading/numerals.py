"""A list item's number in the styles that documents print it in. The styles go by Word's names."""

ROMAN = dict(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ["m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"],
        strict=True,
    )
)
ALPHABETS = {
    "lowerLetter": "abcdefghijklmnopqrstuvwxyz",
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
    "aiueoFullWidth": "アイウエオカキクケコサシスセソタチツテトナニヌネノ",
    "ganada": "가나다라마바사아자차카타파하",
}
CAPITALS = {"upperLetter": "lowerLetter", "upperRoman": "lowerRoman", "russianUpper": "russianLower"}
WORDS = {
    "cardinalText": "One Two Three Four Five Six Seven Eight Nine Ten Eleven Twelve Thirteen Fourteen Fifteen Sixteen "
    "Seventeen Eighteen Nineteen Twenty",
    "ordinalText": "First Second Third Fourth Fifth Sixth Seventh Eighth Ninth Tenth Eleventh Twelfth Thirteenth "
    "Fourteenth Fifteenth Sixteenth Seventeenth Eighteenth Nineteenth Twentieth",
}
BY_SAMPLE = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman", "": "none"}
"""HTML and OpenDocument name a style by its first numeral."""


def numeral(number: int, style: str) -> str:
    """A style that is not known, or a number that it has no numeral for, gives the same count in digits."""
    if style in CAPITALS:
        return numeral(number, CAPITALS[style]).upper()
    if style == "none":
        return ""
    if style == "decimalZero":
        return f"{number:02}"
    if style == "ordinal":
        return f"{number}{'th' if 10 < number % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
    if style == "lowerRoman" and 0 < number < 4000:
        text = ""
        for value, letters in ROMAN.items():
            times, number = divmod(number, value)
            text += letters * times
        return text
    if style in ("lowerLetter", "russianLower") and 0 < number < 780:
        rounds, place = divmod(number - 1, len(ALPHABETS[style]))
        return ALPHABETS[style][place] * (rounds + 1)
    if style.startswith(("chineseCounting", "japaneseCounting", "taiwaneseCounting")) and 0 < number < 100:
        tens, ones = (" 一二三四五六七八九"[digit].strip() for digit in divmod(number, 10))
        return f"{tens.removeprefix('一')}{'十' * bool(tens)}{ones}"
    listed = WORDS.get(style, "").split() or ALPHABETS.get(style, "")
    return listed[number - 1] if 0 < number <= len(listed) else str(number)
