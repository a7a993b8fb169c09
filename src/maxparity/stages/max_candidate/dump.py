"""dump_max: every tap of the MAX pipeline's model, from one compile."""

from pathlib import Path

from maxparity.runners.bound import bound_weights, resolved_config
from maxparity.runners.options import DUMPED
from maxparity.runners.pipeline import load_model
from maxparity.runners.rows import token_rows
from maxparity.runners.tapping import tapping
from maxparity.compare.sketch import write_sketches
from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.records.results import Preflight
from maxparity.records.settings import plain_settings
from maxparity.stages.generation import write_generations
from maxparity.stages.job import Job, with_repeat
from maxparity.store.layout import SETTINGS, TENSORS, WEIGHTS
from maxparity.store.sampling import add_sampled
from maxparity.store.tables import read_result, write_records
from maxparity.store.tensors import LOGITS, DumpWriter


def run(job: Job) -> None:
    _dump(job, job.plan.candidate, job.probes, job.folder)


def dump_baseline(job: Job) -> None:
    assert job.plan.baseline is not None
    assert job.plan.baseline.run is not None
    _dump(job, job.plan.baseline.run, job.probes, job.folder)


def dump_control(job: Job) -> None:
    is_v3 = read_result(job.entries["preflight"], Preflight).module_api == "ModuleV3"
    control = job.control.model_copy(update={"max_args": {"prefer_module_v3": is_v3}})
    _dump(job, control, job.control_probes, job.scratch / "candidate")


def _dump(job: Job, candidate: Candidate, probes: list[Probe], folder: Path) -> None:
    with tapping() as taps, DumpWriter(folder / TENSORS) as writer:
        model = load_model(candidate, DUMPED, job.widened)
        for name, probe in with_repeat(probes):
            taps.take()
            logits = model.prefill(probe.ids)
            for tap, rows, _ in token_rows(taps.take(), len(probe.ids)):
                add_sampled(writer, name, probe, tap, rows, taps.mixers)
            add_sampled(writer, name, probe, LOGITS, logits, set())
        writer.finish()
        write_generations(model, probes, folder)
    write_sketches(folder / WEIGHTS, bound_weights(taps.weights))
    write_records(
        folder / SETTINGS, plain_settings(resolved_config(model.arch_config, *taps.configs))
    )
