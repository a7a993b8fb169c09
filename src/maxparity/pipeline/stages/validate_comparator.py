"""validate_comparator: on a model known to be right, the comparison passes and can fail."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from maxparity.pipeline import conditions, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.pipeline.steps.candidate_dump import dump_candidate
from maxparity.pipeline.steps.seeded_control import write_control
from maxparity.records.plan import Candidate, Reference
from maxparity.records.results import Check, Preflight, Validation
from maxparity.records.serving import ServingResult
from maxparity.records.tasks import TASKS
from maxparity.store.layout import PROBES
from maxparity.store.tables import write_records, write_result

if TYPE_CHECKING:
    from maxparity.pipeline.route import Route

LONG_TOKENS = 252


def _control(job: Job) -> Candidate:
    """MAX's Llama takes no float16, and as ModuleV3 only one device."""
    control = job.control_with_api
    if control.backend == "max" and control.encoding == "float16":
        control = control.model_copy(update={"encoding": "bfloat16", "arithmetic": "bfloat16"})
    if control.max_args.get("prefer_module_v3"):
        control = control.model_copy(update={"devices": control.devices.partition(",")[0]})
    return control


def _reference(job: Job) -> Reference:
    return job.plan.reference.model_copy(update={"model": job.control.model, "quantisation": None})


def dump_its_reference(job: Job) -> None:
    from maxparity.reference.dumping import dump_reference
    from maxparity.reference.probe.health import examine
    from maxparity.reference.runner import open_reference

    reference, length = _reference(job), job.control.max_length
    # Some kernels are wrong only above a number of rows.
    fillers = {"long": min(LONG_TOKENS, length // 2)}
    prompts = TASKS[reference.model.task].prompts[:3]
    health, probes = examine(reference, prompts, fillers, length, check_text=True)
    write_records(job.folder / PROBES, probes)
    if health.problems:
        detail = f"The control model is broken in transformers. {' '.join(health.problems)}"
        failed = Check(name="control's reference", passed=False, detail=detail)
        write_result(
            job.folder, Validation(checks=[failed], suspect_sites=[], control=reference.model.name)
        )
    else:
        folder, arithmetic = job.scratch / "reference", _control(job).arithmetic
        also_exact = job.runner == "traced" and _control(job).needs_exact
        dump_reference(open_reference(reference), probes, arithmetic, folder, also_exact)


def dump_control(job: Job) -> None:
    dump_candidate(job, _control(job), job.control_probes, job.scratch / "candidate")


def judge_control(job: Job) -> None:
    from maxparity.diagnose.validation import validate
    from maxparity.reference.replay.opening import open_evaluations
    from maxparity.reference.runner import open_reference

    dumps = {"dump_reference": job.scratch / "reference", "dump_max": job.scratch / "candidate"}
    model = open_reference(_reference(job))
    evaluations = open_evaluations(model, dumps, job.control_probes, _control(job).arithmetic, {})
    comparison = evaluations.compare(job.folder)
    checks = validate(comparison, job.folder, evaluations.first.sides, evaluations.first.replay)
    name = job.control.model.name
    suspects = list(dict.fromkeys(fault.site for fault in comparison.faults))
    write_result(job.folder, Validation(checks=checks, suspect_sites=suspects, control=name))


def _key(name: str, route: "Route") -> dict[str, Any]:
    """It holds nothing of the port but its module API, so an edit never validates again."""
    plan = route.settled
    encoding = {"encoding": plan.candidate.plain_encoding}
    return keys.of_control(plan, route.runner(name)) | {
        "module_api": route.result("preflight", Preflight).module_api,
        "reference": keys.of_reference(plan),
        "runtime": keys.of_runtime(plan, plan.candidate) | encoding,
    }


def _compiles_with_taps(route: "Route") -> bool:
    """The traced graph is judged first, since that takes seconds."""
    if not (route.settled.traces and conditions.is_open(route)):
        return False
    if conditions.loads(route) and conditions.judged(route, "compare") is None:
        return False
    if route.runs("check_decoding"):
        route.result("check_decoding", ServingResult)
    if conditions.taps_come_first(route):
        return True
    return (
        route.runs("serve_check") and route.result("serve_check", ServingResult).verdict == "graph"
    )


STAGE = Stage(
    name="validate_comparator",
    module=__name__,
    steps=[
        Step("workflow", write_control),
        Step("reference", dump_its_reference),
        Step("candidate", dump_control),
        Step("reference", judge_control),
    ],
    when=lambda route: route.settled.runner != "compiled" or route.settled.can_compile,
    after=lambda _: ["preflight"],
    key=partial(_key, "validate_comparator"),
    holds="candidate",
    compiles=2,  # with that of the dump, which follows in its job
    leads=True,
    follows=True,
)
COMPILED = replace(
    STAGE,
    name="validate_compiled",
    when=_compiles_with_taps,
    after=lambda _: ["gate"],
    key=partial(_key, "validate_compiled"),
    runner=lambda _: "compiled",
    is_checkpoint=True,
)
