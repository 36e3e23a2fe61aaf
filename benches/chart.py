"""Draws the ratios of compare.py's speed table as an SVG bar chart."""

from html import escape

from measurements import PHASES, Row

COLORS = {"prefill": "#e69f00", "decode": "#0072b2"}
WIDTH = 760
LEFT = 290
RIGHT = 60
TOP = 56
BAR = 14
GROUP = 40


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    size = f'width="{width:.0f}" height="{height}"'
    return f'<rect x="{x:.0f}" y="{y}" {size} fill="{color}"/>'


def draw(rows: list[Row]) -> str:
    ratios = [{p: float(row[f"{p.title()} ratio"]) for p in PHASES} for row in rows]
    unit = (WIDTH - LEFT - RIGHT) / max(1, *(max(r.values()) for r in ratios))
    bottom = TOP + GROUP * len(rows)
    title = "Sconce's speed over llama.cpp's"
    shapes = [box(0, 0, WIDTH, bottom + 30, "white"), text(16, 28, title)]
    for place, phase in enumerate(PHASES):
        left = LEFT + 90 * place
        shapes += [box(left, 16, BAR, BAR, COLORS[phase]), text(left + 20, 28, phase)]
    for index, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        top = TOP + GROUP * index
        label = f"{row['File']}, {row['Device']}"
        shapes.append(text(LEFT - 10, top + BAR + 4, label, "end"))
        for place, phase in enumerate(PHASES):
            y = top + BAR * place
            length = unit * ratio[phase]
            shapes.append(box(LEFT, y, length, BAR - 1, COLORS[phase]))
            shapes.append(text(LEFT + length + 6, y + 11, f"{ratio[phase]:.2f}×"))
    shapes.append(box(LEFT + unit, TOP - 8, 1, bottom - TOP + 8, "black"))
    shapes.append(text(LEFT + unit, bottom + 16, "llama.cpp", "middle"))
    root = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        'font-family="sans-serif" font-size="13">'
    )
    return "\n".join([root, f"<title>{title}</title>", *shapes, "</svg>\n"])
