"""dump_max: every tap of the candidate. A traced graph is computed exactly and as declared."""

from dataclasses import replace
from typing import TYPE_CHECKING

from maxparity.pipeline import conditions, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.pipeline.steps import built, parts, state
from maxparity.pipeline.steps.candidate_dump import Extent, add_exact, dump, dump_candidate
from maxparity.records.plan import Plan
from maxparity.records.results import Health
from maxparity.records.serving import Served
from maxparity.store.checkpoints.models import generation_config
from maxparity.store.layout import TOKENIZER
from maxparity.store.tables import read_result, write_records

if TYPE_CHECKING:
    from maxparity.candidate.max_pipeline.tokenizer import PortTokenizer
    from maxparity.pipeline.route import Route


def run(job: Job) -> None:
    if job.runner == "traced":
        _dump_traced(job)
    else:
        dump_candidate(job, job.plan.candidate, job.probes, job.folder, Extent.of(job))
    if runs_twice(job.plan):
        add_exact(job.plan.candidate, job.probes, job.folder, job.scratch, Extent.of(job))


def runs_twice(plan: Plan) -> bool:
    """Stored tensors are of a real run, and another checkpoint may have been rounded already."""
    candidate, is_same = plan.candidate, plan.candidate.model.files == plan.reference.model.files
    return candidate.backend == "torch" and candidate.needs_exact and is_same and not plan.baseline


def _dump_traced(job: Job) -> None:
    from maxparity.candidate.traced.tracing.port_errors import refusing

    with built.kept_or_new(job, stays=True) as model:
        with refusing(job.plan.candidate.port, "The model does not run"):
            dump(model, job.probes, job.folder, Extent.of(job))
        parts.check_adapter(job, model)
        write_records(job.folder / TOKENIZER, [_check_tokenizer(job, model.tokenizer)])


def _check_tokenizer(job: Job, tokenizer: "PortTokenizer") -> Served:
    from maxparity.candidate.max_pipeline.tokenizer import OfflineClient
    from maxparity.serving.server.server_check import check_tokenizer
    from maxparity.serving.server.settings_kept import check_settings

    # An encoder's is checked with its embeddings.
    if not state.generates(job) or "tokenizer" in job.plan.waived:
        return Served(subchecks=[], mismatches=[], notes=[])
    probes, health = job.server_probes, read_result(job.entries["check_reference"], Health)

    def check(tried: "PortTokenizer") -> Served:
        found = check_tokenizer(OfflineClient(tried, probes), probes, tried.stop_ids(), health)
        stated = generation_config(job.plan.candidate.model)
        return found if found.mismatches else found + check_settings(tried.sampling, stated)

    served = check(tokenizer)
    state.require_same_day(job, served.mismatches)
    if not served.mismatches:
        return served
    shared = None if state.is_stock(job) else {m.cause for m in check(tokenizer.stock()).mismatches}
    mismatches = [
        found.model_copy(
            update=state.STOCK if shared is None else state.control(found.cause in shared)
        )
        for found in served.mismatches
    ]
    return served.model_copy(update={"mismatches": mismatches})


def _after(route: "Route") -> list[str]:
    """A crash in the dump must not keep one of MAX's checks from running."""
    return ["gate", *([] if route.plan.traces else route.plan.checks)]


STAGE = Stage(
    name="dump_max",
    module=__name__,
    steps=[Step("candidate", run)],
    when=lambda route: (
        conditions.is_open(route) and (conditions.loads(route) or not route.plan.traces)
    ),
    reads=lambda _: ["check_reference", "preflight"],
    after=_after,
    key=lambda route: (
        keys.of_compiled_run(route.settled, route.settled.runner)
        | {"twice": runs_twice(route.settled), "waives_tokenizer": "tokenizer" in route.plan.waived}
    ),
    holds="candidate",
    warms=["reference"],
    takes_built=True,
    follows=True,
)
COMPILED = replace(
    STAGE,
    name="dump_compiled",
    when=lambda route: route.settled.traces and conditions.is_tapped(route),
    after=lambda route: ["validate_compiled", *route.plan.checks],
    key=lambda route: keys.of_compiled_run(route.settled, "compiled"),
    runner=lambda _: "compiled",
    warms=[],
    takes_built=False,
)
