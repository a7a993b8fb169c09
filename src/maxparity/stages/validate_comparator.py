"""validate_comparator: on a model known to be right, the comparison passes and can fail."""

from maxparity.compare.floor import LOCAL_RULES
from maxparity.compare.local import judge
from maxparity.compare.planted import PlantedRows
from maxparity.compare.sides import Sides
from maxparity.plan.prompts import BUILT_IN
from maxparity.records.naming import name_sites
from maxparity.records.plan import Reference
from maxparity.records.results import Accumulated, Check, Comparison, Local, Validation
from maxparity.reference.dumping import dump_reference
from maxparity.reference.health import examine
from maxparity.reference.replay import Replay
from maxparity.reference.replays import open_evaluations
from maxparity.reference.runner import ReferenceModel
from maxparity.stages.job import Job
from maxparity.store.layout import ACCUMULATED, LOCAL, PROBES
from maxparity.store.tables import read_records, write_records, write_result

LONG_TOKENS = 252
PLANTED_LIMITS = 3  # the planted fault's size, in limits


def _reference(job: Job) -> Reference:
    return job.plan.reference.model_copy(update={"model": job.control.model, "quantisation": None})


def dump_control(job: Job) -> None:
    reference = _reference(job)
    length = job.control.max_length
    # Some kernels are wrong only above a number of rows.
    fillers = {"long": min(LONG_TOKENS, length // 2)}
    health, probes = examine(reference, BUILT_IN[:3], fillers, length, check_text=True)
    write_records(job.folder / PROBES, probes)
    if health.problems:
        detail = f"The control model is broken in transformers. {' '.join(health.problems)}"
        failed = Check(name="control's reference", passed=False, detail=detail)
        write_result(
            job.folder, Validation(checks=[failed], suspect_sites=[], control=reference.model.name)
        )
    else:
        folder, arithmetic = job.scratch / "reference", job.control.arithmetic
        also_exact = job.runner == "traced" and job.control.needs_exact
        dump_reference(ReferenceModel(reference), probes, arithmetic, folder, also_exact)


def judge_control(job: Job) -> None:
    dumps = {"dump_reference": job.scratch / "reference", "dump_max": job.scratch / "candidate"}
    model = ReferenceModel(_reference(job))
    evaluations = open_evaluations(model, dumps, job.control_probes, job.control.arithmetic, {})
    comparison = evaluations.compare(job.folder)
    sides, replay = evaluations.first.sides, evaluations.first.replay
    local = read_records(job.folder / LOCAL, Local)
    checks = [_coverage(comparison), _token_ids(comparison)]
    if comparison.covered:
        embedding = read_records(job.folder / ACCUMULATED, Accumulated)[0]
        checks += [
            _embeddings(embedding, local[0]),
            _most_sites(local),
            _planted(sides, replay, local),
        ]
    name = job.control.model.name
    suspects = list(dict.fromkeys(fault.site for fault in comparison.faults))
    write_result(job.folder, Validation(checks=checks, suspect_sites=suspects, control=name))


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
