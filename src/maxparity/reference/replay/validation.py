"""What must hold on the control model, for the comparison to be trusted."""

from pathlib import Path

import numpy as np

from maxparity.compare.judge.local import judge
from maxparity.compare.match.align import CandidateRows
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.records.results import Accumulated, Check, Comparison, Local
from maxparity.records.sites import Point, name_sites
from maxparity.reference.replay.isolated import Replay
from maxparity.store.dumps.tensors import Array
from maxparity.store.layout import ACCUMULATED, LOCAL
from maxparity.store.tables import read_records

PLANTED_LIMITS = 3  # the planted fault's size, in limits


def validate(comparison: Comparison, folder: Path, sides: Sides, replay: Replay) -> list[Check]:
    """`folder` holds the comparison's tables."""
    checks = [_coverage(comparison), _token_ids(comparison)]
    if not comparison.covered:
        return checks
    local = read_records(folder / LOCAL, Local)
    embedding = read_records(folder / ACCUMULATED, Accumulated)[0]
    checks += [_embeddings(embedding, local[0]), _most_sites(local)]
    return [*checks, _planted(sides, replay, local)]


def _coverage(comparison: Comparison) -> Check:
    matched = comparison.sublayers - len(comparison.unmatched)
    detail = f"{matched} of {comparison.sublayers} sublayers have a tap."
    if comparison.unmatched:
        detail += f" Without one: {name_sites(comparison.unmatched)}."
    if comparison.logits is None:
        detail += " No logits of the reference's width were dumped."
    return Check(name="taps", passed=comparison.covered, detail=detail)


def _token_ids(comparison: Comparison) -> Check:
    details = {
        True: "The same ids reached both embeddings.",
        False: "Other ids reached the candidate's embedding than the reference's.",
        None: "The embedding's input was not tapped.",
    }
    same = comparison.same_token_ids
    return Check(name="token ids", passed=bool(same), detail=details[same])


def _embeddings(dumped: Accumulated, replayed: Local) -> Check:
    """The replay reads the checkpoint itself, so it also catches two dumps that are wrong alike."""
    return Check(
        name="embeddings",
        passed=dumped.within_noise and replayed.state in ("ok", "equivalent"),
        detail=(
            f"At {dumped.tap} the dumps differ by {dumped.error:.1e}, and the candidate's differs "
            f"from the checkpoint by {replayed.error:.1e}; the limit is {replayed.limit:.1e}."
        ),
    )


def _most_sites(local: list[Local]) -> Check:
    """A faulty kernel spoils one kind of site. When most points fail, the dumps are at fault."""
    failing = sum(row.state not in ("ok", "equivalent") for row in local)
    detail = f"{len(local) - failing} of {len(local)} points are within the noise floor."
    return Check(name="noise floor", passed=failing <= len(local) / 2, detail=detail)


def _planted(sides: Sides, replay: Replay, local: list[Local]) -> Check:
    points = sides.alignment.points
    by_tap = {point.tap: point for point in points}  # a router's choice has a row, and no point
    clean = [row for row in local if row.state == "ok" and not row.glue and row.tap in by_tap]
    if not clean:
        return Check(name="planted fault", passed=False, detail="No site is clean enough for one.")
    target = clean[len(clean) // 2]
    point = by_tap[target.tap]
    size = PLANTED_LIMITS * target.widest
    rows = _PlantedRows(sides.candidate, point, replay.probes[0].name, 1 + size)
    planted = Replay(replay.runner, rows, replay.probes, sides.arithmetic)
    judged = judge(points, planted(points), LOCAL_RULES[sides.arithmetic])
    caught = any(j.local.tap == point.tap and j.local.state == "fault" for j in judged)
    outcome = "was caught" if caught else "was missed"
    detail = f"One token of {point.tap}, scaled by 1 + {size:.1e}, {outcome}."
    return Check(name="planted fault", passed=caught, detail=detail)


class _PlantedRows(CandidateRows):
    """Reads the dump with one token of one tap scaled: a fault that cosine cannot see."""

    def __init__(self, rows: CandidateRows, point: Point, probe: str, factor: float) -> None:
        super().__init__(rows.dump)
        self.routing = rows.routing
        self._where, self._factor = (probe, point), factor

    def read(self, probe: str, point: Point) -> Array | None:
        rows = super().read(probe, point)
        if rows is not None and (probe, point) == self._where:
            rows = np.array(rows)
            rows[-1] *= self._factor
        return rows
