"""compare: accumulated and local error at every point."""

from maxparity.compare.comparison import compare_sides
from maxparity.compare.sides import Sides
from maxparity.diagnose.divergence import divergences
from maxparity.records.probes import Probe
from maxparity.records.results import Generation
from maxparity.reference.model import load_tokenizer
from maxparity.reference.replay import Replay
from maxparity.reference.runner import ReferenceModel
from maxparity.stages.job import Job
from maxparity.store.layout import GENERATED
from maxparity.store.tables import read_records, write_result
from maxparity.store.tensors import LOGITS


def open_sides(job: Job) -> tuple[Sides, Replay]:
    arithmetic = job.plan.candidate.arithmetic
    sides = Sides(
        job.entries["dump_reference"], job.entries["dump_max"], arithmetic, job.plan.alignment
    )
    return sides, Replay(ReferenceModel(job.plan.reference), sides.candidate, job.probes, arithmetic)


def run(job: Job) -> None:
    sides, replay = open_sides(job)
    comparison = compare_sides(sides, replay, job.folder)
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


def _padding(sides: Sides, probes: list[Probe], generations: list[Generation]) -> dict[str, int]:
    dumps = sides.reference.tensors, sides.candidate.dump
    ours, theirs = (dump.slot(probes[0].name, LOGITS).width for dump in dumps)
    wins = any(
        token >= ours > wanted
        for probe, found in zip(probes, generations, strict=True)
        for token, wanted in zip(found.ids, probe.continuation, strict=False)
    )
    return {"padding": max(theirs - ours, 0), "padding_wins": wins}
