"""compare: the error at every point, and the weights that no probe reaches."""

from typing import TYPE_CHECKING, Any

from maxparity.compare.judge.divergence import divergences
from maxparity.compare.match.sides import Sides
from maxparity.diagnose.lines import Lines
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages.parts import with_whole_model
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.config_values import Setting, paired_settings
from maxparity.records.plan import Reference
from maxparity.records.results import FAULTY, Comparison, Generation, Local
from maxparity.records.taps import LOGITS
from maxparity.store.layout import GENERATED, LOCAL, SETTINGS
from maxparity.store.tables import read_records, read_result, write_result

if TYPE_CHECKING:
    from maxparity.reference.replay.evaluations import Evaluations

CLEARLY = 2  # limits by which an error must exceed the compiled limit, to be sure to show there


def evaluations_of(job: Job, reference: Reference | None = None) -> "Evaluations":
    from maxparity.reference.replay.evaluations import Evaluations
    from maxparity.reference.runner import ReferenceModel

    plan, model = job.plan, ReferenceModel(reference or job.plan.reference)
    return Evaluations(model, job.dumps, job.probes, plan.candidate.arithmetic, plan.alignment)


def run(job: Job, workers: Workers) -> None:
    write_result(job.folder, workers.reference.call(_compare, job))


def _compare(job: Job) -> Comparison:
    from maxparity.diagnose.weights.forced_tokens import judge_exercises
    from maxparity.diagnose.weights.unused import audit_unreached

    tables = job.health.tables
    evaluations = evaluations_of(job)
    comparison = evaluations.compare(job.folder)
    local = read_records(job.folder / LOCAL, Local)
    exercised = judge_exercises(evaluations, comparison, local, tables)
    earlier: list[str] = []
    if "traced" in job.inputs:
        earlier = read_result(job.inputs["traced_comparison"], Comparison).exercised
        comparison = comparison.model_copy(update=_against_trace(job))
    sides, replay = evaluations.first.sides, evaluations.first.replay

    def piece(token: int) -> str:
        return str(replay.runner.tokenizer.decode([token]))

    generations = read_records(job.inputs["candidate"] / GENERATED, Generation)
    texts = {
        "divergences": divergences(sides, replay.probes, piece) if generations else [],
        "generations": [
            found.model_copy(update={"pieces": list(map(piece, found.ids))})
            for found in generations
        ],
    }
    padding = _padding(job, sides, generations) if generations else {}
    config = replay.runner.model.config.get_text_config().to_dict()
    resolved = read_records(job.inputs["candidate"] / SETTINGS, Setting)
    # Weights are held to their declared types, whatever the evaluation.
    bound = (evaluations.declared or evaluations.first).sides
    audited = audit_unreached(replay.runner, bound, comparison, replay.probes, exercised, earlier)
    if evaluations.cones and audited["wrong_weights"]:
        lines = Lines(job.inputs["candidate"], evaluations.cones, sides)
        audited["wrong_weights"] = [
            own.model_copy(update={"lines": lines.of_unused(own)})
            for own in audited["wrong_weights"]
        ]
    changes = texts | padding | audited | {"settings": paired_settings(resolved, config)}
    return with_whole_model(job, comparison.model_copy(update=changes))


def _against_trace(job: Job) -> dict[str, list[str]]:
    """Find the taps at which the compiled model and its evaluated graph are judged differently."""
    traced = {row.tap: row for row in read_records(job.inputs["traced_comparison"] / LOCAL, Local)}
    found: dict[str, list[str]] = {"overruled": [], "parted": []}
    for compiled in read_records(job.folder / LOCAL, Local):
        other = traced.get(compiled.tap)
        if other and other.state in FAULTY and compiled.state == "ok":
            found["overruled"] += [] if other.error < CLEARLY * compiled.widest else [other.tap]
        elif other and other.state == "ok" and compiled.state in FAULTY:
            found["parted"].append(other.tap)
    return found


def _padding(job: Job, sides: Sides, generations: list[Generation]) -> dict[str, int]:
    """A row that the checkpoint itself has may win a near-tie, and MAX's sampler masks it."""
    probes, plan = job.probes, job.plan
    own = plan.reference.model.sizes.vocabulary if plan.candidate.backend == "max" else 0
    dumps = sides.reference.tensors, sides.candidate.dump
    reference, candidate = (dump.slot(probes[0].name, LOGITS).width for dump in dumps)
    wins = any(
        token >= max(reference, own) and reference > wanted
        for probe, found in zip(probes, generations, strict=True)
        for token, wanted in zip(found.ids, probe.continuation, strict=False)
    )
    return {"padding": max(candidate - reference, 0), "padding_wins": wins}


def key(route: Route) -> dict[str, Any]:
    return {"alignment": route.submitted.alignment}
