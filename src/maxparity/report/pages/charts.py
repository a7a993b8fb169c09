"""The data of a page's two charts: error by depth, and the heat map of taps and tokens."""

import base64
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from maxparity.records.probes import Probe
from maxparity.report.tap_table import Row, token_name
from maxparity.store import layout
from maxparity.store.dumps.tensors import Array

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 960, 300, 52, 10, 24
LOWEST, HIGHEST = -8, 1  # powers of ten
MOST_CELLS = 500_000  # past that, a column holds the worst of several tokens
STEPS, MIDDLE = 14, 160  # codes a decade, and the code of 1. Code 0 means not measured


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


def heat_data(compared: Path, rows: list[Row], probes: list[Probe]) -> dict[str, Any]:
    """A cell is one byte, on a logarithmic scale."""
    pooled = -(-len(rows) * sum(len(probe.ids) for probe in probes) // MOST_CELLS)
    columns: list[list[object]] = []
    firsts = {}
    for probe in probes:
        firsts[probe.name] = len(columns)
        starts = range(0, len(probe.ids), pooled)
        columns += [[probe.name, at, "".join(probe.pieces[at : at + pooled])] for at in starts]
    order = {row.local.tap: at for at, row in enumerate(rows)}
    pieces = {probe.name: probe.pieces for probe in probes}
    layers, worst = {}, {}
    for name, file in (("local", layout.LOCAL_TOKENS), ("inherited", layout.ACCUMULATED_TOKENS)):
        with pq.ParquetFile(compared / file) as source:
            table = source.read(["tap", "probe", "position", "error", "limit"])
        cells = np.zeros((2, len(rows), len(columns)), np.uint8)
        worst[name] = [(0, "not measured")] * len(rows)
        if table.num_rows:
            y = _lookup(table["tap"], order)
            x = _lookup(table["probe"], firsts) + _numbers(table["position"]) // pooled
            error, limit = _numbers(table["error"]), _numbers(table["limit"])
            # Of equals the first is the worst, as it is in the table.
            worst_last = np.argsort(-error / limit, kind="stable")[::-1]
            at = worst_last[y[worst_last] >= 0]
            last = dict(zip(y[at].tolist(), at.tolist(), strict=True))
            for (row, n), found in zip(
                last.items(), table.take([*last.values()]).to_pylist(), strict=True
            ):
                probe, position = found["probe"], found["position"]
                token = token_name(probe, position, pieces[probe][position])
                worst[name][row] = (
                    int(x[n]),
                    f"{token} · error {error[n]:.1e}, limit {limit[n]:.1e}",
                )
            codes = _codes(error), _codes(limit)
            # Rounding to a code must not hide a fault.
            cells[:, y[at], x[at]] = (
                np.maximum(codes[0], (codes[1] + 1) * (error > limit))[at],
                codes[1][at],
            )
        layers[name] = [base64.b64encode(plane.tobytes()).decode() for plane in cells]
    return {
        "rows": [row.page_cells for row in rows],
        "columns": columns,
        "layers": layers,
        "worst": worst,
        "steps": STEPS,
        "middle": MIDDLE,
    }


def _numbers(column: Any) -> Array:
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])


def _lookup(column: Any, index: dict[str, int]) -> Array:
    return np.array([index.get(name, -1) for name in column.to_pylist()])


def _codes(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        codes: Array = np.clip(np.round(np.log10(values) * STEPS) + MIDDLE, 1, 254)
    return codes
