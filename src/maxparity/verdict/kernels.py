"""The row of coverage that compiling and running single kernels gives."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from maxparity.records.evidence.coverage import Reach, Reported
from maxparity.records.evidence.hypothesis import Basis, Doubt, Hypothesis, Line, Proof, Reason
from maxparity.records.evidence.kernels import KernelDiffers, KernelRefused, OfKernels
from maxparity.records.kernels import CheckedKernel, KernelsResult
from maxparity.records.plan import Candidate
from maxparity.records.remarks import Remark
from maxparity.records.sites import Match, overlap


def target_of(candidate: Candidate) -> str:
    return candidate.target.name if candidate.target else "CPU"


def reached_by_kernels(
    result: KernelsResult, candidate: Candidate, scripts: str, matches: Sequence[Match] = ()
) -> list[Reach]:
    """`scripts` is the folder in which the reader finds those."""
    target = target_of(candidate)

    def row(why: Remark, checked: list[CheckedKernel], is_sure: bool = True) -> Reach:
        found = [_hypothesis(alike, target, scripts, matches) for alike in _by_line(checked)]
        return Reach(
            aspect="kernels",
            state="failed" if is_sure else "unreached",
            why=why,
            hypotheses=found,
            verdict="graph",
        )

    rows = []
    if refused := [own for own in result.checked if own.result == "refused"]:
        rows.append(row(OfKernels.KERNELS_REFUSED.of(ops=_ops(refused), target=target), refused))
    differing = [own for own in result.checked if own.result == "differs"]
    if wrong := [own for own in differing if own.is_surely_wrong]:
        rows.append(row(OfKernels.KERNELS_DIFFER.of(ops=_ops(wrong), target=target), wrong))
    if doubted := [own for own in differing if not own.is_surely_wrong]:
        rows.append(row(OfKernels.KERNELS_IN_DOUBT.of(ops=_ops(doubted)), doubted, is_sure=False))
    if result.whole_model:
        why = OfKernels.WHOLE_MODEL_REFUSED.of(target=target, text=result.whole_model)
        found = [Hypothesis(claim=Reported(cause="kernel_limit", what=why), proof=Proof())]
        rows.append(row(why, []).model_copy(update={"hypotheses": found}))
    rows += [Reach(aspect="kernels", state="unreached", why=why) for why in _gaps(result)]
    return rows or [Reach(aspect="kernels", state="passed", why=_extent(result, target))]


def _gaps(result: KernelsResult) -> Iterator[Remark]:
    if result.unsized:
        yield OfKernels.KERNELS_UNSIZED.of(text=result.unsized)
    if apart := [own for own in result.checked if own.result is None]:
        yield OfKernels.KERNELS_NOT_ALONE.of(ops=_ops(apart), text=apart[0].message)
    if cut := [own for own in result.checked if own.is_cut_short]:
        yield OfKernels.KERNELS_CUT_SHORT.of(ops=_ops(cut))
    elif result.has_run and not result.is_refused and not any(own.cases for own in result.checked):
        yield OfKernels.KERNELS_WITH_NO_CASE.of()


def _extent(result: KernelsResult, target: str) -> Remark:
    if not result.has_run:
        is_whole = result.whole_model is not None
        return OfKernels.KERNELS_COMPILE.of(
            count=len(result.checked), target=target, whole=is_whole
        )
    return OfKernels.KERNELS_AGREE.of(
        count=sum(own.result == "agrees" for own in result.checked),
        cases=sum(own.cases for own in result.checked),
        others=_ops([own for own in result.checked if own.result == "compiles"]),
        target=target,
    )


def _ops(checked: list[CheckedKernel]) -> list[str]:
    return list(dict.fromkeys(own.kernel.op for own in checked))


def _by_line(checked: list[CheckedKernel]) -> list[list[CheckedKernel]]:
    """One op on one line is one finding, at however many sizes."""

    def place(own: CheckedKernel) -> tuple[str, str, int]:
        source = own.kernel.source
        return own.kernel.op, source.file if source else "", source.line if source else 0

    return [list(alike) for _, alike in groupby(sorted(checked, key=place), place)]


def _hypothesis(
    alike: list[CheckedKernel], target: str, scripts: str, matches: Sequence[Match]
) -> Hypothesis:
    """A limit that is only declared has no proof."""
    first, kernel = alike[0], alike[0].kernel
    kind = KernelRefused if first.result == "refused" else KernelDiffers
    script = first.script and f"{scripts}/{first.script}"
    is_doubted = first.result == "differs" and not first.is_surely_wrong
    sites = (_site(module, matches) for own in alike for module in own.kernel.sites)
    return Hypothesis(
        sites=list(dict.fromkeys(sites)),
        claim=kind(checked=first, target=target, script=script),
        proof=Proof() if first.failure or not first.kernel.fails_to_run else None,
        doubts=[Doubt(reason=Reason.UNCONFIRMED_OP, about=(kernel.op,))] if is_doubted else [],
        lines=[Line(source=kernel.source, basis=Basis.ISOLATED)] if kernel.source else [],
    )


def _site(module: str, matches: Sequence[Match]) -> str:
    """Give the reference's name for the innermost matched module that holds it."""
    around = [
        m for m in matches if overlap(m.candidate, module) and len(m.candidate) <= len(module)
    ]
    return max(around, key=lambda match: len(match.candidate)).reference if around else module
