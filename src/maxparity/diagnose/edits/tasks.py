"""Says what the search for edits is to mend, and gathers the other searches' clues for it."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path

from maxparity.diagnose import budget
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.prove import WELL_ABOVE
from maxparity.diagnose.rank import Conclusion, rank
from maxparity.diagnose.targets import clearest_probe, limit_of, seen_at, severity, write_targets
from maxparity.records.config_values import stated_numbers
from maxparity.records.diagnosis import Clues, EditTask, Start
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.hypothesis import Basis, Hypothesis
from maxparity.records.evidence.operations import Edit, OperationsDiffer
from maxparity.records.verdict import Source

# The distance from a fault of a line that a search has named, and of any other op of its site.
_DISTANCES = {Basis.HOLDS: 0, Basis.MENDS: 0, Basis.CALL: 1.5}
NAMED, OF_THE_SITE, OUTWARD = 0.5, 1.2, 0.15


def tasks_for(found: Sequence[Hypothesis], run: FaultyRun, targets: Path) -> list[EditTask]:
    """Each is about the first tap of a conclusion, whose inputs an edit that mends it leaves."""
    tasks = [task for own in rank(found) for task in _task(own, found, run)][: budget.EDIT_TASKS]
    write_targets({task.point.tap for task in tasks}, run, targets)
    return tasks


def _task(
    conclusion: Conclusion, found: Sequence[Hypothesis], run: FaultyRun
) -> Iterator[EditTask]:
    known = {fault.tap: fault for fault in run.comparison.faults if not fault.is_declared}
    faults = [known[member.tap] for member in conclusion.members if member.tap in known]
    if (excess := max(map(severity, faults), default=0)) <= WELL_ABOVE:
        return
    first = faults[0]
    points = {point.tap: point for point in run.sides.alignment.points}
    if (tap := seen_at(first)) in points:
        yield EditTask(
            taps=list({fault.tap: 0 for fault in faults}),
            point=points[tap],
            limit=limit_of(first, run.tokens),
            probe=clearest_probe(first, run.tokens),
            excess=excess,
            clues=_clues([own for own in found if own.tap == first.tap], {first.tap, tap}, run),
        )


def _clues(found: list[Hypothesis], taps: set[str], run: FaultyRun) -> Clues:
    lines, starts = [line for own in found for line in own.lines], dict[tuple[str, int], float]()
    sources = [(line.source, _DISTANCES.get(line.basis, NAMED)) for line in lines]
    if run.lines:
        ops = {op.source: op for tap in taps for op in run.lines.cones[tap]}
        sources += [(run.lines.source_of(op), OF_THE_SITE) for op in ops.values()]
    for source, distance in sources:
        for place, further in _places(source):
            starts[place] = min(starts.get(place, distance + further), distance + further)
    pairs = [pair for own in found for pair in _wrong_and_right(own)]
    return Clues(
        starts=[Start(file=file, line=line, distance=d) for (file, line), d in starts.items()],
        wrong=[wrong for wrong, _ in pairs if wrong],
        right=[right for _, right in pairs if right],
        constants=_constants(run),
        stated=list(stated_numbers(run.config).values()),
    )


def _places(source: Source) -> Iterator[tuple[tuple[str, int], float]]:
    """The frames around a line hand it its values."""
    yield (source.file, source.line), 0
    frames = (frame for frame in source.stack if not frame.file.startswith(_NOT_THE_MODEL))
    for depth, frame in enumerate(frames):
        yield (frame.file, frame.line), depth * OUTWARD


_NOT_THE_MODEL = ("max/graph/", "max/nn/layer/", "max/nn/kernels", "max/experimental/")


def _wrong_and_right(found: Hypothesis) -> Iterator[tuple[float | None, float | None]]:
    if isinstance(found.claim, KnownMistake):
        yield from ((own.candidate, own.reference) for own in found.claim.fitted)
    for span in found.claim.spans if isinstance(found.claim, OperationsDiffer) else ():
        own, other = (
            {n for a in side for n in a.numbers} for side in (span.candidate, span.reference)
        )
        yield from ((number, None) for number in own - other)
        yield from ((None, number) for number in other - own)
    for seen in (seen for line in found.lines for seen in line.observations):
        if isinstance(seen, Edit) and type(seen.old) in (int, float):
            yield seen.old, seen.new  # type: ignore[misc]


def _constants(run: FaultyRun) -> list[float]:
    """List the numbers that the reference's own code writes out, if they have a point."""
    source = Path(inspect.getfile(type(run.replay.runner.model))).read_bytes()
    written = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return sorted({value for value in written if isinstance(value, float)})
