"""The comparison as a bar chart in SVG."""

from xml.sax.saxutils import escape

LEFT, WIDTH, TOP, STEP = 290, 330, 50, 26
STYLE = """text { font: 12px sans-serif; fill: #24292f } .title { font-weight: bold; font-size: 14px }"""


def draw(rows):
    """A bar for each row, as a part of the other framework's figure."""
    scale, height = WIDTH / max(1, *(row.ratio for row in rows)), TOP + STEP * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 180}" height="{height}">',
        f"<style>{STYLE}</style>",
        '<rect width="100%" height="100%" fill="#ffffff"/>',
        '<text class="title" x="12" y="20">Callboard (blue) as a part of the quickest other framework (grey)</text>',
        '<text x="12" y="38">Shorter is better.</text>',
    ]
    for place, row in enumerate(rows):
        y = TOP + STEP * place
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 13}" text-anchor="end">{escape(row.what.replace("`", ""))}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{scale:.1f}" height="18" fill="#d8dee4"/>',
            f'<rect x="{LEFT}" y="{y}" width="{row.ratio * scale:.1f}" height="18" fill="#2f6fb7"/>',
            f'<text x="{LEFT + WIDTH + 10}" y="{y + 13}">{row.ratio:.2g} of {escape(row.other)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
