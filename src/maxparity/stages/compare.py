"""compare: accumulated and local error at every point."""

from maxparity.compare.evaluations import Evaluations
from maxparity.compare.sides import Sides
from maxparity.diagnose.divergence import divergences
from maxparity.records.probes import Probe
from maxparity.records.results import Generation, Local
from maxparity.records.taps import LOGITS
from maxparity.reference.model import load_tokenizer
from maxparity.reference.replay import Replay
from maxparity.reference.replays import open_evaluations
from maxparity.reference.runner import ReferenceModel
from maxparity.stages.job import Job
from maxparity.store.layout import GENERATED, LOCAL
from maxparity.store.tables import read_records, write_result

CLEARLY = 2  # limits by which an error must exceed the compiled limit, to be sure to show there


def evaluations_of(job: Job) -> Evaluations[Replay]:
    plan, model = job.plan, ReferenceModel(job.plan.reference)
    return open_evaluations(
        model, job.entries, job.probes, plan.candidate.arithmetic, plan.alignment
    )


def run(job: Job) -> None:
    evaluations = evaluations_of(job)
    comparison = evaluations.compare(job.folder)
    if "dump_traced" in job.entries:
        comparison = comparison.model_copy(update=_against_trace(job))
    sides, replay = evaluations.first.sides, evaluations.first.replay
    tokenizer = load_tokenizer(job.plan.reference.model)

    def piece(token: int) -> str:
        return str(tokenizer.decode([token]))

    generations = read_records(job.entries["dump_max"] / GENERATED, Generation)
    texts = {
        "divergences": divergences(sides, replay.probes, piece),
        "generations": [
            found.model_copy(update={"pieces": list(map(piece, found.ids))})
            for found in generations
        ],
    }
    padding = _padding(sides, replay.probes, generations)
    write_result(job.folder, comparison.model_copy(update=texts | padding))


def _against_trace(job: Job) -> dict[str, list[str]]:
    """Find the taps at which the compiled model and its evaluated graph are judged differently."""
    traced = {row.tap: row for row in read_records(job.entries["compare"] / LOCAL, Local)}
    found: dict[str, list[str]] = {"overruled": [], "parted": []}
    for compiled in read_records(job.folder / LOCAL, Local):
        other, bad = traced.get(compiled.tap), ("fault", "non_finite")
        if other and other.state in bad and compiled.state == "ok":
            found["overruled"] += [] if other.error < CLEARLY * compiled.widest else [other.tap]
        elif other and other.state == "ok" and compiled.state in bad:
            found["parted"].append(other.tap)
    return found


def _padding(sides: Sides, probes: list[Probe], generations: list[Generation]) -> dict[str, int]:
    dumps = sides.reference.tensors, sides.candidate.dump
    reference, candidate = (dump.slot(probes[0].name, LOGITS).width for dump in dumps)
    wins = any(
        token >= reference > wanted
        for probe, found in zip(probes, generations, strict=True)
        for token, wanted in zip(found.ids, probe.continuation, strict=False)
    )
    return {"padding": max(candidate - reference, 0), "padding_wins": wins}
