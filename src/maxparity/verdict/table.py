"""Lists what a run must cover, and gathers all that its stages reached in one table."""

from collections.abc import Iterator
from typing import get_args

from maxparity.records.coverage import Aspect
from maxparity.records.evidence.checks import (
    CheckFault,
    OfBaseline,
    OfLayers,
)
from maxparity.records.evidence.coverage import Gap, Noted, Reach, Reported
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.kernels import OfKernels
from maxparity.records.plan import Plan
from maxparity.records.remarks import Remark
from maxparity.records.results import Accumulated, MaxCheck
from maxparity.records.verdict import CheckName, VerdictName
from maxparity.store.layout import SCRIPT
from maxparity.verdict.decide import Scope
from maxparity.verdict.kernels import reached_by_kernels
from maxparity.verdict.layers import doubt_of, reached_by_dumps, running_aspect
from maxparity.verdict.run_results import RunResults
from maxparity.verdict.serving_checks import reached_by_serving

_OF_EVERY_MODEL: set[Aspect] = {"layers", "weights", "long_context", "decoding", "batches"}
_OF_MAX: set[Aspect] = {"tokenizer", "kernels", "compiled", "server"}
_NOT_IN_PYTORCH: dict[CheckName, Gap] = {
    "traced_graph": Gap.PYTORCH_NOT_TRACED,
    "tokenizer": Gap.PYTORCH_NOT_SERVED,
    "server": Gap.PYTORCH_NOT_SERVED,
}


def scope_of(run: RunResults) -> Scope:
    plan, aspects = run.plan, _OF_EVERY_MODEL.union(run.preflight.aspects)
    if plan.candidate.backend == "max":
        aspects |= _OF_MAX
    return Scope(
        aspects=[aspect for aspect in get_args(Aspect) if aspect in aspects],
        checks={
            "traced_graph": "layers",
            "compiled_graph": running_aspect(run),
            "decoding": "decoding",
            "tokenizer": "tokenizer",
            "server": "server",
        },
        waived=plan.waived,
        is_whole=not plan.candidate.model.part,
        uncompiled=_why_uncompiled(plan),
    )


def _why_uncompiled(plan: Plan) -> Remark | None:
    if plan.candidate.is_pretend:
        return Gap.NO_GPUS.of(devices=plan.candidate.devices)
    if plan.compile != "never":
        return None
    return (Gap.PART_NOT_COMPILED if plan.candidate.model.part else Gap.TOLD_NOT_TO_COMPILE).of()


def table_of(run: RunResults) -> list[Reach]:
    """Of rows that are as grave, the first gives the summary."""
    if run.health.problems:
        problems = [CheckFault.REFERENCE_PROBLEM.of(text=text) for text in run.health.problems]
        return _nothing_concluded(run, "reference_broken", Gap.REFERENCE_BROKEN.of(), problems)
    rows = [
        *_of_baseline(run),
        *reached_by_dumps(run),
        *_of_serving(run),
        *_of_kernels(run),
        *_of_max_checks(run),
        *_out_of_reach(run),
    ]
    # A compiled control that fails takes nothing from a fault that was found without it.
    if run.validation.passed or any(row.state == "failed" and row.check for row in rows):
        return rows
    failed = [check for check in run.validation.checks if not check.passed]
    problems = [CheckFault.COMPARATOR_PROBLEM.of(name=c.name, text=c.detail) for c in failed]
    why = Gap.COMPARATOR_BROKEN.of(control=run.validation.control)
    return _nothing_concluded(run, "comparator_broken", why, problems)


def _nothing_concluded(
    run: RunResults, verdict: VerdictName, why: Remark, problems: list[Remark]
) -> list[Reach]:
    scope, cause = scope_of(run), verdict.removesuffix("_broken")
    found = [Hypothesis(claim=Reported(cause=cause, what=p, is_symptom=True)) for p in problems]
    return [
        Reach(aspect=None, state="failed", why=why, hypotheses=found, verdict=verdict),
        *(Reach(aspect=aspect, state="unreached", why=why) for aspect in scope.aspects),
        *(Reach(aspect=None, state="unreached", why=why, check=check) for check in scope.checks),
    ]


def _of_baseline(run: RunResults) -> Iterator[Reach]:
    """Where there is a Hugging Face model too, its diagnosis says more than a first difference."""
    against, baseline = run.baseline, run.plan.baseline
    if not (against and baseline and run.is_judged):
        return
    if against.problems:
        yield _undecided(run, OfBaseline.BASELINE_UNMATCHED.of(name=baseline.name))
    elif against.agrees and run.diagnosis:
        why = OfBaseline.BASELINE_SHARES_THE_FAULT.of(name=baseline.name)
        yield Reach(aspect=None, state="failed", why=why, verdict="inconclusive")
    elif against.agrees and run.shown is None:
        yield _undecided(run, OfBaseline.ONLY_A_BASELINE.of())
    elif against.suspects and not run.diagnosis:
        yield Reach(
            aspect=running_aspect(run),
            state="failed",
            why=OfBaseline.BASELINE_DIFFERS.of(name=baseline.name, site=against.suspects[0]),
            check="compiled_graph",
            hypotheses=[first_difference(against.suspects[0], against.taps)],
        )


def first_difference(site: str, taps: list[Accumulated]) -> Hypothesis:
    row = next(row for row in taps if not row.within_noise)
    what = CheckFault.FIRST_DIFFERENCE.of(tap=row.tap, error=row.error, limit=row.limit)
    return Hypothesis(sites=[site], claim=Reported(cause="unknown", what=what))


def _undecided(run: RunResults, why: Remark, *hypotheses: Hypothesis) -> Reach:
    return Reach(
        aspect=running_aspect(run),
        state="unreached",
        why=why,
        check="compiled_graph",
        hypotheses=list(hypotheses),
    )


def _of_serving(run: RunResults) -> Iterator[Reach]:
    """A wrong output on a prompt is a finding only if the dump, which tells more, is right.

    An encoder's pooling lies past the dump, so it is one in any case.
    """
    dumps = {"traced_graph": run.traced, "compiled_graph": run.running}
    doubted = {check for check, layers in dumps.items() if layers and doubt_of(run, layers)}
    for row in reached_by_serving(*run.servings):
        aspect = running_aspect(run) if row.aspect == "compiled" else row.aspect
        if row.check in doubted and aspect == "long_context":  # it fails, and asks for no verdict
            yield Reach(aspect=aspect, state=row.state, why=row.why)
        elif row.check in doubted and run.generates:
            yield Reach(aspect=aspect, state="unreached", why=Gap.AFTER_A_FAULT.of())
        elif row.state == "passed":  # in PyTorch, prompts that agree do not pass the layers
            yield row
        else:
            yield row.model_copy(update={"aspect": aspect})


def _of_kernels(run: RunResults) -> list[Reach]:
    if run.kernels:
        return reached_by_kernels(run.kernels, run.plan.candidate, SCRIPT, run.matches)
    why = OfKernels.KERNELS_UNTRACED.of()
    return [Reach(aspect="kernels", state="unreached", why=why)] if run.plan.untraced else []


def _of_max_checks(run: RunResults) -> Iterator[Reach]:
    for check in (check for check in run.checks if check.fired):
        yield _undecided(run, OfLayers.MAX_CHECK_FIRES.of(name=check.name), of_max_check(check))


def of_max_check(check: MaxCheck) -> Hypothesis:
    what = CheckFault(check.name).of(text=check.message)
    return Hypothesis(
        claim=Reported(cause=check.name, what=what, is_symptom=True),
        observations=[
            Noted(remark=OfLayers.MAX_NAMES_OP.of(op=check.op or "")),
            Noted(remark=OfLayers.MAX_NAMES_LINE.of(line=check.python_line or "")),
        ],
    )


def _out_of_reach(run: RunResults) -> Iterator[Reach]:
    if (scheme := run.plan.candidate.unemulated) and not run.health.loads:
        yield _undecided(run, OfLayers.NO_NOISE_FLOOR.of(scheme=scheme))
    elif not (run.health.loads or run.baseline):
        yield _undecided(run, OfLayers.NOTHING_TO_REPLAY.of())
    for aspect in run.preflight.aspects:
        yield Reach(aspect=aspect, state="unreached", why=Gap.NO_CHECK_EXISTS.of(aspect=aspect))
    if run.plan.candidate.backend == "torch":
        for check, gap in _NOT_IN_PYTORCH.items():
            yield Reach(aspect=None, state="unreached", why=gap.of(), check=check)
    elif run.plan.untraced and not (run.served and run.served.passed("alone")):
        why = Gap.ONLY_THROUGH_THE_SERVER.of()
        yield Reach(aspect="tokenizer", state="unreached", why=why, check="tokenizer")
