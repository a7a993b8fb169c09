"""Checks the positions that no probe reaches, up to the length that would be served."""

import logging
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING

from maxparity.compare.match.align import CandidateRows
from maxparity.compare.match.sides import sides_of
from maxparity.errors import InputError, raise_if_out_of_memory
from maxparity.pipeline.job import Job
from maxparity.records.base import Arithmetic
from maxparity.records.coverage import AFTER_A_FAULT, Reach
from maxparity.records.long_context import FarFault, FarPlay, FarRun
from maxparity.records.plan import DEFAULT_MAX_LENGTH, Plan
from maxparity.records.serving import Failure, Miss, Request, Scenario, Stepping, Subcheck
from maxparity.records.sites import Point, module_of, overlap
from maxparity.serving.decoding.scenarios import FULL, LONGEST_FULL, TITLES
from maxparity.serving.decoding.spans import crossed, requests_across
from maxparity.store.dumps.tensors import Dump, DumpWriter
from maxparity.store.layout import DECLARED

if TYPE_CHECKING:
    from maxparity.candidate.long_context import Skipper
    from maxparity.reference.runner import ReferenceModel

_NAME = "long context"
_LONGEST_OF_A_PART = 2**20  # a rotary table for more takes far more memory than the part does
_REMEDY = (
    f"A max_length of at most {LONGEST_FULL} in max_args is checked with a whole prompt. "
    "Otherwise waive long_context."
)


def play(job: Job, stepped: Stepping) -> tuple[Stepping, FarPlay | None]:
    """Run the candidate at far positions. Also return what there is for the reference to replay."""
    plan, length = job.plan, _length(job.plan)
    if "long_context" in plan.waived:
        return stepped, None
    if stepped.failures:
        row = Reach(aspect="long_context", state="unreached", detail=AFTER_A_FAULT)
        return _with(stepped, row), None
    if length and length <= min(plan.candidate.max_length, DEFAULT_MAX_LENGTH):
        reason = "No prompt that fills max_length could be judged"
    elif job.runner != "compiled":
        try:
            return stepped, _play_traced(job) if job.runner == "traced" else _play_torch(job)
        except Exception as error:  # such as a port that does not build, or takes no such request
            raise_if_out_of_memory()
            logging.exception("The candidate could not be run at far positions")
            reason = f"At the length that would be served: {error}"
    elif plan.traces:  # check_decoding has done it
        return stepped, None
    else:
        reason = "Only a traced graph can skip positions"
    return _without_skips(job, stepped, reason), None


def replay(job: Job, stepped: Stepping, found: FarPlay) -> Stepping:
    from maxparity.reference.runner import ReferenceModel
    from maxparity.serving.long_context import CannotJudge

    try:
        fault = _first_fault(job, found, ReferenceModel(job.plan.reference))
    except CannotJudge as reason:
        return _without_skips(job, stepped, str(reason))
    if fault:
        detail = f"It leaves the reference by position {fault.played.span.stop - 1}."
        row = Reach(aspect="long_context", state="failed", detail=detail)
        return _with(stepped, row, _failure(fault))
    lengths = job.health.lengths
    named = [f"{n.key} ({n.tokens})" for n in lengths if n.tokens < found.length - 1]
    across = ", ".join(["each power of two", *named])
    detail = f"Every layer agrees across {across}, {_extent(job.plan, found.length)}."
    if job.plan.can_compile and job.plan.candidate.max_length < found.length:
        detail += f" The compiled model runs with a max_length of {job.plan.candidate.max_length}."
    return _with(stepped, Reach(aspect="long_context", state="passed", detail=detail))


def _length(plan: Plan) -> int | None:
    """Return the length to reach, as far as it is known before the model is built."""
    candidate = plan.candidate
    if "max_length" in candidate.max_args:
        return candidate.max_length
    if own := candidate.model.max_positions:
        return min(own, _LONGEST_OF_A_PART) if candidate.model.part else own
    return candidate.max_length if candidate.backend == "torch" else None


def _extent(plan: Plan, length: int) -> str:
    if "max_length" in plan.candidate.max_args:
        return f"up to the max_length of {length} that you set"
    return f"up to a length of {length}"


def _without_skips(job: Job, stepped: Stepping, reason: str) -> Stepping:
    """A prompt that fills max_length may have reached the end, or a compiled model's still may."""
    plan, length = job.plan, _length(job.plan)
    passed = {s.name for s in stepped.subchecks if s.state == "passed"}
    is_filled = bool(length and length <= plan.candidate.max_length <= LONGEST_FULL)
    if length and is_filled and TITLES["teacher_forced"] in passed:
        detail = f"A whole prompt agrees, {_extent(plan, length)}."
        return _with(stepped, Reach(aspect="long_context", state="passed", detail=detail))
    if not (is_filled and job.runner == "traced" and plan.can_compile):
        detail = f"{reason.rstrip('.')}. {_REMEDY}"
        return _with(stepped, Reach(aspect="long_context", state="unreached", detail=detail))
    return stepped


def _with(stepped: Stepping, row: Reach, *failures: Failure) -> Stepping:
    subcheck = Subcheck(
        name=_NAME,
        state=row.state if row.state in ("passed", "failed") else "not run",
        detail=row.detail,
    )
    changes = {
        "subchecks": [*stepped.subchecks, subcheck],
        "failures": [*stepped.failures, *failures],
        "reached": [*stepped.reached, row],
    }
    return stepped.model_copy(update=changes)


def _arithmetics(job: Job) -> list[Arithmetic]:
    """List those that the dump was judged in, the sharpest first."""
    own = job.plan.candidate.arithmetic
    if (job.inputs["candidate"] / DECLARED).exists():
        return [own] if job.comparison.rounding else ["float32", own]
    return ["float32" if job.runner == "traced" else own]


def _play_traced(job: Job) -> FarPlay:
    from maxparity.candidate.traced.long_context import load_far

    candidate, length, runs = job.plan.candidate, _length(job.plan), []
    is_bounded = "max_length" in candidate.max_args or length != candidate.model.max_positions
    with load_far(candidate, length if is_bounded else None, job.widened) as skipper:
        model = skipper.runner
        for arithmetic in _arithmetics(job):
            model.state.exact, model.state.losses.seen = arithmetic == "float32", False
            run = _run(job, skipper, model.runtime.max_length, arithmetic)
            runs.append(run.model_copy(update={"loses_state": model.state.losses.seen}))
        if model.unknown_kinds and not job.comparison.unknown_ops:
            raise InputError(f"The evaluator does not know {', '.join(model.unknown_kinds)}.")
        return FarPlay(length=model.runtime.max_length, runs=runs)


def _play_torch(job: Job) -> FarPlay:
    from maxparity.candidate.pytorch.float32 import StayInFloat32
    from maxparity.candidate.pytorch.long_context import TorchSkipper
    from maxparity.candidate.pytorch.runner import load_torch

    candidate, runs = job.plan.candidate, []
    length = _length(job.plan) or candidate.max_length
    for arithmetic in _arithmetics(job):
        exactly = None if arithmetic == candidate.arithmetic else StayInFloat32()
        with load_torch(candidate, exactly) as model:
            skipper = TorchSkipper(model, is_exact=arithmetic == "float32")
            runs.append(_run(job, skipper, length, arithmetic))
    return FarPlay(length=length, runs=runs)


def _run(job: Job, skipper: "Skipper", length: int, arithmetic: Arithmetic) -> FarRun:
    from maxparity.candidate.long_context import play_far

    named = [n.tokens for n in job.health.lengths]
    in_chunks = skipper.runner.runtime.chunked_prefill
    in_steps = "decoding" not in job.plan.waived or not in_chunks
    ids, taps, requests = _ids(job, length), [point.source for point in _points(job)], []
    for at, spans in enumerate(requests_across(crossed(named, length), in_chunks, in_steps)):
        with DumpWriter(_folder(job, arithmetic, at)) as writer:
            requests.append(list(play_far(skipper, ids, spans, taps, writer)))
    return FarRun(arithmetic=arithmetic, requests=requests)


def _first_fault(job: Job, found: FarPlay, model: "ReferenceModel") -> FarFault | None:
    from maxparity.reference.long_context.replay import FarReplay
    from maxparity.reference.long_context.skipping import can_fold
    from maxparity.serving.long_context import CannotJudge, first_fault

    structure, ids = model.structure, _ids(job, found.length)
    points = [point for point in _points(job) if module_of(point.tap) not in model.heads]
    routing = [name for name, site in structure.sites.items() if site.experts]
    unjudged = {p.tap for p in points if not p.glue and any(overlap(p.site, s) for s in routing)}
    for concern in job.comparison.unknown_ops:
        if any(overlap(s, mixer) for s in concern.sites for mixer in structure.mixers - {*routing}):
            raise CannotJudge(f"The evaluator does not know {concern.what}")
        unjudged.update(concern.taps)
    # A PyTorch candidate adds up every zero, so the reference must too, to show that rounding.
    folds = job.runner == "traced" and can_fold(model.model)
    for run in found.runs:
        dumps = [Dump(_folder(job, run.arithmetic, at)) for at in range(len(run.requests))]
        replays = [
            FarReplay(model, CandidateRows(dump), points, ids, run.arithmetic, folds)
            for dump in dumps
        ]
        if fault := first_fault(run, replays, unjudged, is_sharpest=run is found.runs[0]):
            return fault
    return None


def _failure(fault: FarFault) -> Failure:
    span, raised = fault.played.span, fault.played.raised
    scenario = Scenario(condition="long_context", requests=[Request(probe=FULL, prompt=span.stop)])
    miss = Miss(
        request=0,
        step=int(span.is_step),
        position=span.stop - 1,
        error=fault.error,
        limit=fault.limit,
        raised=raised,
    )
    return Failure(
        scenario=scenario, miss=miss, shortest=scenario, shortest_miss=miss, repeats=True, far=fault
    )


def _points(job: Job) -> list[Point]:
    """Leave out those that agree only together with the next."""
    plan = job.plan
    points = sides_of(*job.dumps, plan.candidate.arithmetic, plan.alignment).alignment.points
    equivalent = job.comparison.equivalent_sites
    return [point for point in points if module_of(point.tap) and point.site not in equivalent]


def _ids(job: Job, length: int) -> list[int]:
    return list(islice(cycle(max(job.probes, key=lambda probe: len(probe.ids)).ids), length))


def _folder(job: Job, arithmetic: Arithmetic, request: int) -> Path:
    return job.scratch / "long_context" / f"{arithmetic}-{request}"
