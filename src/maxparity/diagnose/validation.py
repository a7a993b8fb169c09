"""What must hold on the control model, for the comparison to be trusted."""

from pathlib import Path

from maxparity.compare.judge.local import judge
from maxparity.compare.judge.planted import PlantedRows
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.records.results import Accumulated, Check, Comparison, Local
from maxparity.records.sites import name_sites
from maxparity.reference.replay.isolated import Replay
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
    rows = PlantedRows(sides.candidate, point, replay.probes[0].name, 1 + size)
    planted = Replay(replay.runner, rows, replay.probes, sides.arithmetic)
    judged = judge(points, planted(points), LOCAL_RULES[sides.arithmetic])
    caught = any(j.local.tap == point.tap and j.local.state == "fault" for j in judged)
    outcome = "was caught" if caught else "was missed"
    detail = f"One token of {point.tap}, scaled by 1 + {size:.1e}, {outcome}."
    return Check(name="planted fault", passed=caught, detail=detail)
