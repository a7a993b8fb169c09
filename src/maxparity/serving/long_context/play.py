"""Chooses the far positions, and runs the candidate at them."""

from collections.abc import Iterable
from pathlib import Path

from maxparity.candidate.long_context import Skipper, play_far
from maxparity.compare.match.sides import sides_of
from maxparity.records.base import Arithmetic
from maxparity.records.evidence.serving import Serving
from maxparity.records.long_context import FarPlay, FarRun, Span
from maxparity.records.remarks import Remark
from maxparity.records.sites import Point, module_of
from maxparity.serving.decoding.scenarios import filler_ids
from maxparity.serving.inputs import ServingInputs
from maxparity.store.dumps.tensors import DumpWriter
from maxparity.store.layout import DECLARED

OPENING = Span(start=0, stop=8)
# The probes have passed this position without a skip, so a difference there may be the skip's.
NEAR = 128


class CannotJudge(Exception):
    """Nothing can be said of the far positions."""

    def __init__(self, why: Remark) -> None:
        self.why = why


def play_traced(inputs: ServingInputs, length: int | None) -> FarPlay:
    from maxparity.candidate.traced.long_context import load_far

    candidate, runs = inputs.plan.candidate, []
    is_bounded = "max_length" in candidate.max_args or length != candidate.model.max_positions
    with load_far(candidate, length if is_bounded else None, inputs.widened) as skipper:
        model = skipper.runner
        for arithmetic in _arithmetics(inputs):
            model.state.exact, model.state.losses.seen = arithmetic == "float32", False
            run = _run(inputs, skipper, model.runtime.max_length, arithmetic)
            runs.append(run.model_copy(update={"loses_state": model.state.losses.seen}))
        if model.unknown_kinds and not inputs.comparison.unknown_ops:
            raise CannotJudge(Serving.UNKNOWN_OPS.of(ops=model.unknown_kinds))
        return FarPlay(length=model.runtime.max_length, runs=runs)


def play_torch(inputs: ServingInputs, length: int) -> FarPlay:
    from maxparity.candidate.pytorch.float32 import StayInFloat32
    from maxparity.candidate.pytorch.long_context import TorchSkipper
    from maxparity.candidate.pytorch.runner import load_torch

    candidate, runs = inputs.plan.candidate, []
    for arithmetic in _arithmetics(inputs):
        exactly = None if arithmetic == candidate.arithmetic else StayInFloat32()
        with load_torch(candidate, exactly) as model:
            skipper = TorchSkipper(model, is_exact=arithmetic == "float32")
            runs.append(_run(inputs, skipper, length, arithmetic))
    return FarPlay(length=length, runs=runs)


def far_points(inputs: ServingInputs) -> list[Point]:
    """Leave out those that agree only together with the next."""
    plan, dumps = inputs.plan, (inputs.reference_dump, inputs.candidate_dump)
    points = sides_of(*dumps, plan.candidate.arithmetic, plan.alignment).alignment.points
    equivalent = inputs.comparison.equivalent_sites
    return [point for point in points if module_of(point.tap) and point.site not in equivalent]


def far_dump(inputs: ServingInputs, arithmetic: Arithmetic, request: int) -> Path:
    return inputs.scratch / "long_context" / f"{arithmetic}-{request}"


def _arithmetics(inputs: ServingInputs) -> list[Arithmetic]:
    """List those that the dump was judged in, the sharpest first."""
    own = inputs.plan.candidate.arithmetic
    if (inputs.candidate_dump / DECLARED).exists():
        return [own] if inputs.comparison.rounding else ["float32", own]
    return ["float32" if inputs.runner == "traced" else own]


def _run(inputs: ServingInputs, skipper: Skipper, length: int, arithmetic: Arithmetic) -> FarRun:
    boundaries = _boundaries((named.tokens for named in inputs.health.lengths), length)
    requests = [_in_chunks(boundaries)] if skipper.runner.runtime.chunked_prefill else []
    if "decoding" not in inputs.plan.waived or not requests:
        requests.append(
            [OPENING, *(Span(start=n + 1, stop=n + 2, is_step=True) for n in boundaries)]
        )
    ids, taps = filler_ids(inputs.probes, length), [point.source for point in far_points(inputs)]
    played = []
    for at, spans in enumerate(requests):
        with DumpWriter(far_dump(inputs, arithmetic, at)) as writer:
            played.append(list(play_far(skipper, ids, spans, taps, writer)))
    return FarRun(arithmetic=arithmetic, requests=played)


def _boundaries(named: Iterable[int], length: int) -> list[int]:
    """List each power of two and each named length, and then the last place that fits."""
    last = length - 3  # MAX runs no token at the last position, which only its answer takes
    powers = (2**power for power in range(length.bit_length()))
    return [*sorted({n for n in (*powers, *named) if NEAR <= n < last}), last]


def _in_chunks(boundaries: list[int]) -> list[Span]:
    """A chunk has two tokens on each side of its boundary. A step is at the last of those."""
    chunks = [OPENING]
    for boundary in boundaries:
        chunks.append(Span(start=max(boundary - 2, chunks[-1].stop), stop=boundary + 2))
    return chunks
