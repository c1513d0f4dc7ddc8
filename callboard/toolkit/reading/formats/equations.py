"""Equations as LaTeX, from Office's markup and from MathML."""

import re
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import attribute

# Each names the element's children that go into it: in Office by their tags, in MathML by their order.
OFFICE = {
    "f": r"\frac{<num>}{<den>}",
    "sSup": "<e>^{<sup>}",
    "sSub": "<e>_{<sub>}",
    "sSubSup": "<e>_{<sub>}^{<sup>}",
    "sPre": "{}_{<sub>}^{<sup>}<e>",
    "rad": r"\sqrt[<deg>]{<e>}",
    "nary": "<chr>_{<sub>}^{<sup>}{<e>}",
    "func": "<fName>{<e>}",
    "limLow": "<e>_{<lim>}",
    "limUpp": "<e>^{<lim>}",
    "bar": r"\overline{<e>}",
    "acc": "<e><chr>",
}
MATHML = {
    "mfrac": r"\frac{<0>}{<1>}",
    "msup": "<0>^{<1>}",
    "msub": "<0>_{<1>}",
    "msubsup": "<0>_{<1>}^{<2>}",
    "mover": r"\overset{<1>}{<0>}",
    "munder": "<0>_{<1>}",
    "munderover": "<0>_{<1>}^{<2>}",
    "mroot": r"\sqrt[<1>]{<0>}",
    "mmultiscripts": "{}_{<2>}^{<3>}<0>",
}


def from_office(equation: Element) -> str:
    return f"${_office(equation)}$"


def from_mathml(equation: Element) -> str:
    return f"${equation.get('alttext') or _mathml(equation)}$"


def _office(element: Element) -> str:
    tag = element.tag
    if tag == "t":
        return element.text or ""
    if tag.endswith("Pr") or tag in ("del", "moveFrom"):
        return ""

    def setting(name: str, default: str) -> str:
        found = element.find(f"{tag}Pr/{name}")
        return default if found is None else attribute(found, "val")

    children = [(child.tag, _office(child)) for child in element if not child.tag.endswith("Pr")]
    texts = [text for _, text in children]
    if tag == "d":
        return setting("begChr", "(") + setting("sepChr", "|").join(texts) + setting("endChr", ")")
    if tag in OFFICE:
        form = r"{<num> \atop <den>}" if setting("type", "") == "noBar" else OFFICE[tag]
        return _filled(form, {"chr": setting("chr", "∫" if tag == "nary" else "\u0302"), **dict(children)})
    return _joined(texts, rows=tag in ("m", "eqArr"), cells=tag == "mr")


def _mathml(element: Element) -> str:
    tag = element.tag
    if tag.startswith("annotation") or tag == "mphantom":
        return ""
    texts = [_mathml(child) for child in element]
    if tag == "mmultiscripts" and element.find("mprescripts") is None:
        tag = "msubsup"
    elif tag == "mmultiscripts":
        texts[1:-2] = [""]
    if tag in MATHML:
        return _filled(MATHML[tag], {str(place): text for place, text in enumerate(texts)})
    if tag == "mfenced":
        return element.get("open", "(") + ",".join(texts) + element.get("close", ")")
    text = (element.text or "").strip() + _joined(texts, rows=tag == "mtable", cells=tag == "mtr")
    return rf"\sqrt{{{text}}}" if tag == "msqrt" else text


def _filled(form: str, parts: dict[str, str]) -> str:
    def part(found: re.Match[str]) -> str:
        before, text, after = found[1], parts.get(found[2], ""), found[3]
        if not text and before in ("_{", "^{", "["):
            return ""
        is_base = not before and found.string[found.end() :].startswith(("_", "^"))
        return f"{{{text}}}" if is_base and len(text) > 1 and not text.isalnum() else before + text + after

    return re.sub(r"([_^]?\{|\[|)<(\w+)>([}\]]?)", part, form)


def _joined(texts: list[str], *, rows: bool, cells: bool) -> str:
    if rows:
        return r"\begin{matrix}" + r" \\ ".join(texts) + r"\end{matrix}"
    return (" & " if cells else "").join(texts)
