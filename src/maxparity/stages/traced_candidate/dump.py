"""dump_max: every tap of the traced graph, computed exactly and as declared."""

from pathlib import Path

from maxparity.diagnose.serving.server_check import check_tokenizer
from maxparity.records.probes import Probe
from maxparity.records.results import Health
from maxparity.records.serving import Served
from maxparity.runners.options import DUMPED
from maxparity.runners.tokenizer import OfflineClient, PortTokenizer
from maxparity.runners.traced.evaluated import TracedModel, load_traced
from maxparity.runners.traced.port_errors import refusing
from maxparity.runners.traced.storing import has_narrow_values, write_trace
from maxparity.stages.dump import dump, dump_values
from maxparity.stages.job import Job
from maxparity.stages.serve_check import state
from maxparity.store.layout import DECLARED, TOKENIZER
from maxparity.store.tables import read_result, write_records


def run(job: Job) -> None:
    with load_traced(job.plan.candidate, DUMPED, job.widened) as model:
        with refusing(job.plan.candidate.port, "The model does not run"):
            _dump(model, job.probes, job.folder)
        write_records(job.folder / TOKENIZER, [_check_tokenizer(job, model.tokenizer)])


def dump_control(job: Job) -> None:
    with load_traced(job.control_with_api, DUMPED, job.widened) as model:
        _dump(model, job.control_probes, job.scratch / "candidate")


def _dump(model: TracedModel, probes: list[Probe], folder: Path) -> None:
    dump(model, probes, folder)
    if has_narrow_values(model):
        model.state.exact = False
        dump_values(model, probes, folder / DECLARED)
    write_trace(model, folder)


def _check_tokenizer(job: Job, tokenizer: PortTokenizer) -> Served:
    probes, health = job.server_probes, read_result(job.entries["check_reference"], Health)

    def examine(tried: PortTokenizer) -> Served:
        return check_tokenizer(OfflineClient(tried, probes), probes, tried.stop_ids(), health)

    served = examine(tokenizer)
    if not served.mismatches:
        return served
    is_stock = state.is_stock(job)
    shared = {c.cause for c in (served if is_stock else examine(tokenizer.stock())).mismatches}
    details = {True: state.STOCK if is_stock else state.CONTROL_FAILS, False: state.CONTROL_PASSES}
    mismatches = [
        c.model_copy(
            update={
                "control_fails": c.cause in shared,
                "control_detail": details[c.cause in shared],
            }
        )
        for c in served.mismatches
    ]
    return served.model_copy(update={"mismatches": mismatches})
