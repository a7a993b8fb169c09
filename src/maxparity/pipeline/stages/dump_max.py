"""dump_max: every tap of the candidate. A traced graph is computed exactly and as declared."""

from typing import Any

from maxparity.candidate.options import DUMPED
from maxparity.pipeline import keys
from maxparity.pipeline.dumping import Extent, add_exact, dump, dump_candidate, runs_twice
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages import parts
from maxparity.pipeline.stages.serving.tokenizer import check_port_tokenizer
from maxparity.pipeline.workers.calling import Workers
from maxparity.store.layout import TOKENIZER
from maxparity.store.tables import write_result


def run(job: Job, workers: Workers) -> None:
    workers.candidate.call(_dump, job)


def _dump(job: Job) -> None:
    if job.runner == "traced":
        _dump_traced(job)
    else:
        dump_candidate(job, job.plan.candidate, job.probes, job.folder, Extent.of(job))
    if runs_twice(job.plan):
        add_exact(job.plan.candidate, job.probes, job.folder, job.scratch, Extent.of(job))


def _dump_traced(job: Job) -> None:
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.candidate.traced.tracing.port_errors import refusing

    with load_traced(job.plan.candidate, DUMPED, job.widened, is_verified=True) as model:
        with refusing(job.plan.candidate.port, "The model does not run"):
            dump(model, job.probes, job.folder, Extent.of(job))
        parts.check_adapter(job, model)
        write_result(job.folder, check_port_tokenizer(job, model.tokenizer), name=TOKENIZER)


def key(route: Route) -> dict[str, Any]:
    plan = route.settled
    own = {"twice": runs_twice(plan), "waives_tokenizer": "tokenizer" in plan.waived}
    return keys.of_compiled_run(plan, plan.runner) | own


def compiled_key(route: Route) -> dict[str, Any]:
    return keys.of_compiled_run(route.settled, "compiled")
