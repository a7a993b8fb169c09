"""Says what the search for edits is to mend, and gathers the other searches' clues for it."""

import ast
import inspect
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from maxparity.diagnose import budget
from maxparity.diagnose.edits.watching.data_flow import SPREAD
from maxparity.diagnose.edits.watching.statements import is_of_a_model
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.prove import WELL_ABOVE
from maxparity.diagnose.rank import Conclusion, rank
from maxparity.diagnose.targets import clearest_probe, limit_of, seen_at, severity, write_targets
from maxparity.records.config_values import stated_numbers
from maxparity.records.diagnosis import Clues, EditTask, Start
from maxparity.records.evidence.catalogue import BoundWeights, KnownMistake
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line
from maxparity.records.evidence.operations import PLAIN, DevicesDiffer, OperationsDiffer
from maxparity.records.sites import module_of
from maxparity.records.verdict import Frame, Source

# The distance from a fault of a line that a search has named, and of any other op of its site.
SUREST, NAMED, OF_THE_SITE = -0.5, 0.4, 1.0
_DISTANCES = {Basis.NOT_FINITE: SUREST, Basis.HOLDS: 0, Basis.CALL: 1.5}
OUTWARD, OUT_OF_THE_SITE = 0.1, 0.8  # from a frame to its caller


def tasks_for(
    found: Sequence[Hypothesis], repaired: Sequence[Hypothesis], run: FaultyRun, targets: Path
) -> list[EditTask]:
    """Each is about the first tap of a conclusion, whose inputs an edit that mends it leaves.

    What the repairs have found only gives clues.
    """
    known = [*found, *repaired]
    tasks = [task for own in rank(found) for task in _task(own, known, run)][: budget.EDIT_TASKS]
    write_targets({task.point.tap for task in tasks}, run, targets)
    return tasks


def _task(
    conclusion: Conclusion, found: Sequence[Hypothesis], run: FaultyRun
) -> Iterator[EditTask]:
    known = {fault.tap: fault for fault in run.comparison.faults}
    faults = [known[member.tap] for member in conclusion.members if member.tap in known]
    if (excess := max(map(severity, faults), default=0)) <= WELL_ABOVE:
        return
    first = faults[0]
    points = {point.tap: point for point in run.sides.alignment.points}
    if (tap := seen_at(first)) in points:
        yield EditTask(
            taps=list({fault.tap: 0 for fault in faults}),
            point=points[tap],
            layers=_layers_up_to(tap, list(points)),
            limit=limit_of(first, run.tokens),
            probe=clearest_probe(first, run.tokens),
            excess=excess,
            clues=_clues([own for own in found if own.tap == first.tap], {first.tap, tap}, run),
        )


def _layers_up_to(tap: str, taps: list[str]) -> int:
    parts = (part for own in taps[: taps.index(tap) + 1] for part in module_of(own).split(".")[:2])
    return max((int(part) for part in parts if part.isdigit()), default=0) + 1


def _clues(found: list[Hypothesis], taps: set[str], run: FaultyRun) -> Clues:
    ops = {op.source: op for tap in taps for op in run.lines.cones[tap]} if run.lines else {}
    of_ops = {op.source: run.lines.source_of(op) for op in ops.values() if run.lines}
    live = [set(of_ops[op.source].stack) for op in ops.values() if not op.is_fixed]
    around = set.intersection(*live) if live else set()
    sources = _named([line for own in found for line in own.lines])
    starts: dict[Frame, float] = {}
    for source, distance in (*sources, *((own, OF_THE_SITE) for own in of_ops.values())):
        for frame, further in _frames(source, around):
            starts[frame] = min(starts.get(frame, math.inf), distance + further)
    weights = [name for own in found for name in _weights(own)]
    modules = [*map(module_of, taps), *(site for own in found for site in own.sites)]
    modules += [name.rpartition(".")[0] for name in weights]
    pairs = [pair for own in found for pair in _wrong_and_right(own)]
    # The batch code gives the first site its tokens, and says which rows of a buffer are written.
    is_fed_wrongly = (run.sides.alignment.points[0].tap in taps and not weights) or any(
        line.basis == Basis.READS_BUFFER for own in found for line in own.lines
    )
    return Clues(
        starts=[Start(**at.model_dump(), distance=distance) for at, distance in starts.items()],
        batch_code=OF_THE_SITE if is_fed_wrongly else Clues().batch_code,
        wrong=[wrong for wrong, _ in pairs if wrong],
        right=[right for _, right in pairs if right],
        causes=[own.claim.cause for own in found if isinstance(own.claim, KnownMistake)],
        weights=weights,
        modules=sorted(
            {name for own in modules if not (name := own.rpartition(".")[2]).isdigit()} - {""}
        ),
        lacking=sorted({verb for own in found for verb in _lacking(own)}),
        constants=_constants(run),
        stated=list(stated_numbers(run.config).values()),
        settings=_settings(taps, run),
    )


def _named(lines: list[Line]) -> Iterator[tuple[Source, float]]:
    """A change with an odd number may make up for another line, and so may one of many."""
    mending = {line.place for line in lines if line.basis == Basis.MENDS and line.oddness <= PLAIN}
    for line in lines:
        distance = _DISTANCES.get(line.basis, NAMED)
        if line.place in mending:
            distance = min(distance, SUREST + SPREAD * math.log(len(mending)))
        yield line.source, distance


def _frames(source: Source, around: set[Frame]) -> Iterator[tuple[Frame, float]]:
    """A line's callers hand it its values. Those `around` the whole site hand it little else."""
    yield Frame(file=source.file, line=source.line), 0
    frames = [frame for frame in source.stack if _may_be_edited(frame)]
    steps = (OUT_OF_THE_SITE if frame in around else OUTWARD for frame in frames[1:])
    yield from zip(frames, accumulate(steps, initial=0), strict=False)


def _may_be_edited(frame: Frame) -> bool:
    return is_of_a_model(f"/{frame.file}") or not frame.file.startswith("max/")


def _wrong_and_right(found: Hypothesis) -> Iterator[tuple[float | None, float | None]]:
    if isinstance(found.claim, KnownMistake):
        yield from ((own.candidate, own.reference) for own in found.claim.fitted)
    for span in found.claim.spans if isinstance(found.claim, OperationsDiffer) else ():
        own, other = (
            {n for a in side for n in a.numbers} for side in (span.candidate, span.reference)
        )
        yield from ((number, None) for number in own - other)
        yield from ((None, number) for number in other - own)


def _weights(found: Hypothesis) -> Iterator[str]:
    yield from found.claim.weights if isinstance(found.claim, KnownMistake) else ()
    for seen in found.observations:
        yield from seen.differences if isinstance(seen, BoundWeights) else ()


def _lacking(found: Hypothesis) -> Iterator[str]:
    if isinstance(found.claim, DevicesDiffer):
        yield "allreduce"
    for span in found.claim.spans if isinstance(found.claim, OperationsDiffer) else ():
        yield from {a.verb for a in span.reference} - {a.verb for a in span.candidate}


def _settings(taps: set[str], run: FaultyRun) -> list[str]:
    runner = run.replay.runner
    sites = {own for site in map(module_of, taps) for own in (site, site.rpartition(".")[0])}
    classes = (type(runner.structure.modules.get(site, runner.model.base_model)) for site in sites)
    return sorted({name for own in classes for name in own.__init__.__code__.co_names})


def _constants(run: FaultyRun) -> list[float]:
    """List the numbers that the reference's own code writes out, if they have a point."""
    classes = {type(module) for module in run.replay.runner.model.modules()}
    files = {inspect.getfile(own) for own in classes if not own.__module__.startswith("torch.")}
    nodes = (node for file in files for node in ast.walk(ast.parse(Path(file).read_bytes())))
    written = (node.value for node in nodes if isinstance(node, ast.Constant))
    return sorted({value for value in written if isinstance(value, float)})
