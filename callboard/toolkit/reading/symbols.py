"""Fonts that draw something else than the letter that was typed. In Symbol, "50 mg" is 50 micrograms."""

import re

SYMBOL = {
    **dict(enumerate(" !∀#∃%&∋()∗+,-./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾", 0x20)),
    **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼", 0x61)),
    **dict(enumerate("ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑", 0xA1)),
    0xF1: "⟩",
    0xF2: "∫",
}
FONTS = {
    "symbol": SYMBOL,
    "symbolmt": SYMBOL,
    "wingdings": dict(
        zip(b"JKLlnopqrx\xa7\xa8\xd8\xdf\xe0\xe1\xe2\xfb\xfc\xfd\xfe", "☺😐☹●■☐☐☐☐☒▪☐➢←→↑↓✗✓☒☒", strict=True)
    ),
    "wingdings 2": dict(zip(b"*OPQRST\xa3", "☐✗✓☒☒☒☒☐", strict=True)),
    "wingdings 3": dict(zip(b"pq", "▲▼", strict=True)),
    "zapfdingbats": {
        **{code: chr(0x26E0 + code) for code in range(0x21, 0x7F)},
        **dict(zip(b"%*+Hlnstuw", "☎☛☞★●■▲▼◆◗", strict=True)),
    },
    "webdings": dict(zip(b"acr56", "✓☐✗▲▼", strict=True)),
}
# Programs store such a character as typed, or moved to U+F0xx. A space is a space in all of them.
TYPED = re.compile("[\x21-\x7e\xa1-\xff\uf020-\uf0ff]")


def symbol_text(text: str, font: str) -> str:
    """What `text` looks like in `font`. A picture that Unicode lacks, or that is not listed here, is named."""
    if (drawn := FONTS.get(font.lower())) is None:
        return text

    def character(found: re.Match[str]) -> str:
        code = ord(found[0]) & 0xFF
        return " " if code == 0x20 else drawn.get(code) or f"[{font} symbol {code:02X}]"

    return TYPED.sub(character, text)
