"""The geometry of the chart of error by depth. The HTML template draws it as SVG."""

import math
from dataclasses import dataclass

from maxparity.report.tap_table import Row

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 960, 300, 52, 10, 24
LOWEST, HIGHEST = -8, 1  # powers of ten


@dataclass(frozen=True)
class Mark:
    x: float
    local: float
    accumulated: float
    limit: float
    row: Row


@dataclass(frozen=True)
class Chart:
    marks: list[Mark]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    width: int = WIDTH
    height: int = HEIGHT
    left: int = LEFT
    base: int = HEIGHT - BOTTOM


def _y(error: float) -> float:
    power = math.log10(min(max(error, 10.0**LOWEST), 10.0**HIGHEST))
    return round(TOP + (HEIGHT - TOP - BOTTOM) * (HIGHEST - power) / (HIGHEST - LOWEST), 1)


def depth_chart(rows: list[Row]) -> Chart:
    step = (WIDTH - LEFT - 20) / max(len(rows) - 1, 1)
    marks = [
        Mark(
            x=round(LEFT + 8 + index * step, 1),
            local=_y(row.local.error),
            accumulated=_y(row.accumulated.error),
            limit=_y(row.local.limit),
            row=row,
        )
        for index, row in enumerate(rows)
        if row.local.tokens
    ]
    starts: dict[str, float] = {}
    for mark in marks:
        for number in [part for part in mark.row.local.site.split(".") if part.isdigit()][:1]:
            starts.setdefault(number, mark.x)
    ticks = [(x, f"block {number}") for number, x in starts.items()]
    return Chart(
        marks=marks,
        x_ticks=ticks[:: max(math.ceil(len(ticks) / 10), 1)],
        y_ticks=[(_y(10.0**power), f"1e{power}") for power in range(LOWEST, HIGHEST + 1)],
    )
