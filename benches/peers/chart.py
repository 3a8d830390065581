"""A comparison as an SVG bar chart."""

from html import escape

from results import OURS, Result, by_case, milliseconds, speedup

WIDTH, BARS_LEFT, LONGEST_BAR, ROW, GAP = 760, 210, 440, 19, 16
NAMES = {
    "deepwave": "Deepwave",
    "drjit": "Dr.Jit",
    "jax": "JAX",
    "taichi": "Taichi",
    "warp": "Warp",
    OURS: OURS,
}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def group(case: str, rows: list[Result], top: int) -> list[list[str]]:
    """The elements of each bar of one case: a program's fastest variant, to the case's own scale."""
    fastest: dict[str, Result] = {}
    for row in rows:
        fastest.setdefault(NAMES[row.peer.partition(":")[0]], row)
    slowest = max(row.seconds for row in fastest.values())
    bars = []
    for position, (name, row) in enumerate(fastest.items()):
        y, length = top + position * ROW, LONGEST_BAR * row.seconds / slowest
        ours, ratio = row.peer == OURS, speedup(rows)
        label = f"{milliseconds(row.seconds)} ms" + (f", {ratio:.1f}×" if ours and ratio else "")
        colour, weight = ("#e4572e", 'font-weight="bold"') if ours else ("#a9b4c2", "")
        bars.append([
            text(BARS_LEFT - 8, y + 12, name, f'text-anchor="end" {weight}'),
            f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="15" fill="{colour}"/>',
            text(BARS_LEFT + length + 6, y + 12, label, weight),
        ])  # fmt: skip
    bars[0].append(text(20, top + 12, case, 'font-weight="bold"'))
    return bars


def chart(results: list[Result], title: str) -> str:
    elements, top = [text(20, 28, title, 'font-size="15"')], 48
    for case, rows in by_case(results).items():
        bars = group(case, rows, top)
        elements += [element for bar in bars for element in bar]
        top += len(bars) * ROW + GAP
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}"'
        ' font-family="sans-serif" font-size="13" fill="#22303f">'
    )
    paper = '<rect width="100%" height="100%" rx="6" fill="white"/>'
    return "\n".join([opening, paper, *elements, "</svg>", ""])
