"""serve_check's second step: judge the untapped model's logits, then a real server."""

from maxparity.candidate.server import ask, serving
from maxparity.compare.sides import ReferenceDump
from maxparity.diagnose.ladder import Climb
from maxparity.records.serving import Exchange
from maxparity.stages.job import Job
from maxparity.store.layout import EXCHANGES, TENSORS
from maxparity.store.tables import write_records, write_result
from maxparity.store.tensors import Dump

WIDENED = (
    "MAX's ModuleV3 loader does not cast 16-bit weights to float32, so MAX ran an exact float32 "
    "copy of the checkpoint. To serve the original at float32, cast in the weight adapter."
)


def run(job: Job) -> None:
    candidate, probes = job.plan.candidate, job.probes
    if job.widened.exists():
        copy = candidate.model.model_copy(update={"path": job.widened})
        candidate = candidate.model_copy(update={"model": copy})

    def serve() -> list[Exchange]:
        with serving(candidate) as client:
            exchanges = [ask(client, probe) for probe in probes]
        write_records(job.folder / EXCHANGES, exchanges)
        return exchanges

    reference = ReferenceDump(job.entries["dump_reference"], candidate.arithmetic)
    climb = Climb(reference, Dump(job.folder / TENSORS), probes)
    ladder = climb.run(serve if candidate.backend == "max" else None)
    if job.widened.exists():
        ladder = ladder.model_copy(update={"notes": [*ladder.notes, WIDENED]})
    write_result(job.folder, ladder)
