"""The familiar table, with local error beside it."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from maxparity.records.results import FAULTY, Accumulated, Local
from maxparity.records.sites import module_of
from maxparity.verdict.run_results import RunResults

HEADINGS = [
    "tap",
    "cosine",
    "mean diff",
    "max diff",
    "spike at",
    "reference",
    "candidate",
    "local error",
    "limit",
    "result",
]
_RESULTS = {
    "ok": "ok",
    "fault": "FAULT",
    "non_finite": "NON-FINITE",
    "hidden": "hidden",
    "equivalent": "equivalent",
    "unjudged": "not judged",
}
PLAIN_HEADINGS = [*HEADINGS[:7], "error", "result"]
# On a page, what decides comes first.
PAGE_HEADINGS = [
    *("tap", "result", "local error", "limit", "worst token"),
    *("cosine", "mean diff", "max diff", "max diff at", "reference", "candidate"),
]
MOST_FAULTS = 40


def difference_cells(total: Accumulated) -> list[str]:
    return [
        total.tap,
        f"{total.cosine:.6f}",
        f"{total.mean_difference:.1e}",
        f"{total.max_difference:.1e}",
        f"{total.probe}[{total.position},{total.dimension}]",
        f"{total.reference_value:.6g}",
        f"{total.candidate_value:.6g}",
    ]


def plain_cells(total: Accumulated) -> list[str]:
    """A row of a comparison that has no replay."""
    return [
        *difference_cells(total),
        f"{total.error:.1e}",
        "ok" if total.within_noise else "DIFFERS",
    ]


@dataclass(frozen=True)
class Row:
    number: int
    accumulated: Accumulated
    local: Local
    piece: str  # the text of the worst token

    @property
    def is_fault(self) -> bool:
        return self.local.state in FAULTY

    @property
    def cells(self) -> list[str]:
        total, local = self.accumulated, self.local
        inherits = local.state == "ok" and not total.within_noise
        return [
            *difference_cells(total),
            f"{local.error:.1e}" if local.tokens else "",
            f"{local.limit:.1e}" if local.tokens else "",
            "inherited" if inherits else _RESULTS[local.state],
        ]

    @property
    def worst(self) -> str:
        local = self.local
        return token_name(local.probe, local.position, self.piece) if local.tokens else ""

    @property
    def page_cells(self) -> list[str]:
        tap, *differences, error, limit, result = self.cells
        return [tap, result, error, limit, self.worst, *differences]


def token_name(probe: str, position: int, piece: str) -> str:
    return f"{probe}[{position}] {json.dumps(piece, ensure_ascii=False)}"


def all_rows(run: RunResults) -> list[Row]:
    local = {row.tap: row for row in run.local}
    if not run.is_judged:  # its limits are those of another arithmetic
        local = {tap: row.model_copy(update={"state": "unjudged"}) for tap, row in local.items()}
    pieces = {probe.name: probe.pieces for probe in run.probes}
    pairs = [(row, local[row.tap]) for row in run.accumulated if row.tap in local]
    return [
        Row(number, total, own, pieces[own.probe][own.position] if own.tokens else "")
        for number, (total, own) in enumerate(pairs)
    ]


def main_rows(rows: list[Row], wanted: Collection[Row] = ()) -> list[Row]:
    """Keep the blocks, the modules outside them, and the first faults."""
    faults = [row.local.tap for row in rows if row.is_fault][:MOST_FAULTS]
    faults += [row.local.tap for row in wanted]
    return [row for row in rows if row.local.tap in faults or _is_top_level(row.local.tap)]


def _is_top_level(tap: str) -> bool:
    *outer, _ = module_of(tap).split(".")
    return not any(part.isdigit() for part in outer)
