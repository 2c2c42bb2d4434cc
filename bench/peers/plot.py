"""The comparison as an SVG picture."""

import math
from itertools import groupby
from typing import Any

# In pixels.
LEFT_MARGIN = 230
DECADE_WIDTH = 90
ROW_HEIGHT = 20


def plot(rows: list[dict[str, Any]]) -> str:
    """A bar for each implementation, on a logarithmic scale that starts at 1 ms."""
    parts = []
    y = 0
    for job, job_rows in groupby(rows, lambda row: str(row["job"])):
        y += ROW_HEIGHT + 10
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{job.capitalize()}</text>')
        for row in job_rows:
            y += ROW_HEIGHT
            ms = 1e3 * row["seconds"]
            length = DECADE_WIDTH * math.log10(max(ms, 1))
            colour = "#147" if "egosense" in row["name"] else "#aaa"
            parts.append(
                f'<text x="20" y="{y}">{row["name"]}</text>'
                f'<rect x="{LEFT_MARGIN}" y="{y - 12}" width="{length:.0f}" height="14" fill="{colour}"/>'
                f'<text x="{LEFT_MARGIN + length + 6:.0f}" y="{y}">{ms:,.{int(ms < 100)}f} ms</text>'
            )
    parts.append(
        f'<text x="{LEFT_MARGIN}" y="{y + 30}" fill="#666">Medians, on a logarithmic scale. Shorter is faster.</text>'
    )
    size = f'width="780" height="{y + 44}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
