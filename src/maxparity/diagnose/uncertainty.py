"""A claim is only as sure as the evaluator, the alignment and the kernels at its tap."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.rank import rank
from maxparity.records.evidence.coverage import Gap, Noted
from maxparity.records.evidence.hypothesis import Basis, Doubt, Hypothesis, Line, Proof, Reason
from maxparity.records.evidence.operations import (
    KernelFails,
    OfOps,
    RunsKernel,
)
from maxparity.records.results import Comparison, Concern, Local
from maxparity.records.sites import Match, overlap
from maxparity.store.layout import MATCHES
from maxparity.store.tables import read_records


def of_the_evaluator(run: FaultyRun) -> Iterator[Hypothesis]:
    """A replay would confirm the evaluator's own mistake as readily as the port's."""
    comparison = run.comparison
    for fault in comparison.faults:
        tap = fault.tap
        if untested := _near(fault, comparison, comparison.read_ops):
            yield Hypothesis(tap=tap, doubts=[Doubt(reason=Reason.UNTESTED_OP, about=untested)])
        for what in _near(fault, comparison, comparison.faulty_kernels):
            yield Hypothesis(tap=tap, observations=[Noted(remark=Gap.QUOTED.of(text=what))])
        if fault.is_declared:
            rounding = list(_near(fault, comparison, comparison.rounding))
            kind = OfOps.JUDGED_AS_DECLARED if rounding else OfOps.ONLY_AS_DECLARED
            yield Hypothesis(tap=tap, observations=[Noted(remark=kind.of(rounding=rounding))])


def of_the_alignment(run: FaultyRun) -> Iterator[Hypothesis]:
    """The last of several modules may give only a part of a site's output, as a shared expert does.

    The rest then counts as glue, where some change can be found that cancels it.
    """
    matches = read_records(run.compared / MATCHES, Match)
    spans = {match.reference for match in matches if match.is_span}
    faults = run.comparison.faults
    for fault, after in pairwise(faults):
        if fault.site in spans and after.glue and overlap(fault.site, after.site):
            doubt = Doubt(reason=Reason.PART_OF_SITE, about=(fault.site,))
            # The block's other sums inherit that error.
            in_block = (other for other in faults if other.site == after.site)
            yield from (Hypothesis(tap=other.tap, doubts=[doubt]) for other in in_block)


def of_own_kernels(run: FaultyRun, catalogued: Sequence[Hypothesis]) -> Iterator[Hypothesis]:
    """A kernel of the port that is seen to be wrong is the cause, unless another one is proved."""
    if not (run.kernels and run.lines and run.traced):
        return
    confirmed = (found for found in rank(catalogued) if found.status == "confirmed")
    proved = {member.tap for found in confirmed for member in found.members}
    for fault in run.comparison.faults:
        calls = {op.kind: run.lines.source_of(op) for op in run.lines.cones[fault.tap]}
        for kernel in (kernel for kernel in run.kernels if kernel.op in calls):
            op, place, call = kernel.op, kernel.place, calls[kernel.op]
            if not kernel.fault or fault.tap in proved:
                seen = RunsKernel(op=op, place=place, has_run=kernel.has_run)
                yield Hypothesis(tap=fault.tap, observations=[seen])
                continue
            inputs = "/".join([*run.traced.parts[-2:], kernel.inputs_file])
            source = call.model_copy(update={"stack": [place, *call.stack]})
            yield Hypothesis(
                tap=fault.tap,
                sites=[fault.site],
                claim=KernelFails(op=op, place=place, fault=kernel.fault, inputs=inputs),
                overrules=True,
                # Only a value that is not finite is sure to be the one that the kernel spoils.
                proof=Proof() if fault.state == "non_finite" else None,
                lines=[Line(source=source, basis=Basis.ISOLATED)],
            )


def _near(fault: Local, comparison: Comparison, concerns: Sequence[Concern]) -> tuple[str, ...]:
    """One op can spoil several taps of a site, as a router's choice and its mixture's output."""
    taps = {other.tap for other in comparison.faults if overlap(other.site, fault.site)}
    return tuple(concern.what for concern in concerns if taps.intersection(concern.taps))
