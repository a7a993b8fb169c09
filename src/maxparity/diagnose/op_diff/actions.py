"""Reads a run of operations as steps that are the same on both sides."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from maxparity.records.evidence.operations import Action, Listed, Listing, Operand
from maxparity.records.tape import Operation
from maxparity.records.verdict import Frame, Source
from maxparity.reference.replay.tape import INPUT

MOVE, MATMUL, MASK, NORMALISE, ROTATE = "move", "matmul", "mask", "normalise", "rotate"
VERBS = {
    MATMUL: ("mm", "bmm", "addmm", "baddbmm"),
    MASK: ("masked_fill",),
    NORMALISE: ("native_layer_norm", "native_group_norm", "_fused_rms_norm"),
    "convolve": ("convolution",),
    "clamp": ("clamp", "clamp_min", "clamp_max", "minimum", "maximum", "hardtanh"),
    "sum": ("sum", "index_add", "scatter_add"),
    "max": ("amax", "max"),
    "softmax": ("_softmax", "_safe_softmax"),
    "round": ("_to_copy", "round"),
    MOVE: (
        *("index", "index_select", "gather", "cat", "stack", "roll", "flip", "repeat", "where"),
        *("slice", "select", "split", "split_with_sizes", "unbind", "constant_pad_nd"),
        *("copy", "clone", "index_put", "view", "_unsafe_view", "permute", "transpose"),
        *("alias", "expand", "squeeze", "unsqueeze", INPUT),
    ),
}
_VERB_OF = {name: verb for verb, names in VERBS.items() for name in names}
_TAKE_AN_OPERAND = ("mul", "div", "add", "sub", "rsub", "clamp")


@dataclass(frozen=True, eq=False)
class Step:
    """An action on a line."""

    verb: str
    numbers: tuple[float, ...] = ()
    operand: Operand = Operand.NONE
    source: Source | None = None

    @property
    def action(self) -> Action:
        numbers = tuple(float(f"{number:.7g}") for number in self.numbers)
        return Action(verb=self.verb, numbers=numbers, operand=self.operand)

    @property
    def factor(self) -> float | None:
        """By how much it scales, if that is all that it does."""
        if self.verb not in ("mul", "div") or len(self.numbers) != 1 or not self.numbers[0]:
            return None
        return self.numbers[0] if self.verb == "mul" else 1 / self.numbers[0]

    def is_like(self, other: "Step") -> bool:
        if self.factor and other.factor:
            return math.isclose(self.factor, other.factor, rel_tol=1e-6)
        pairs = zip(self.numbers, other.numbers, strict=False)
        is_alike = (self.verb, self.operand) == (other.verb, other.operand)
        is_alike &= len(self.numbers) == len(other.numbers)
        return is_alike and all(math.isclose(a, b, rel_tol=1e-6) for a, b in pairs)

    def listed(self, differs: bool = False) -> Listed:
        at = Frame(file=self.source.file, line=self.source.line) if self.source else None
        return Listed(action=self.action, at=at, differs=differs)


def steps(operations: Sequence[Operation], is_coarse: bool) -> list[Step]:
    """Shards and the turns of a loop count once. A coarse account names whole routines."""
    once = list({operation.place: operation for operation in operations}.values())
    computing = [op for op in once if op.routine == "rope" or _VERB_OF.get(op.name) != MOVE]
    found: list[Step] = []
    for routine, group in groupby(computing, lambda op: op.routine if is_coarse else ""):
        run = list(group)
        # A norm's last product, with its weight, is not yet a normalisation.
        is_whole = any(
            "sqrt" in op.name or "norm" in op.name or (op.name == "mul" and len(op.parents) > 1)
            for op in run
        )
        if routine == "rope" and any(op.name == "mul" for op in run):
            found.append(Step(ROTATE, source=call_of(run[0])))
        elif routine == "norm" and is_whole:
            found.append(Step(NORMALISE, source=call_of(run[0])))
        else:
            found += [step for op in run for step in _steps_of(op) if step.verb != MOVE]
    return found


def actions(found: Iterable[Step]) -> tuple[Action, ...]:
    return tuple(step.action for step in found)


def call_of(operation: Operation) -> Source | None:
    """Give the line that calls the operation's routine, with all else of its own line."""
    inner, call = operation.source, operation.routine_call
    if not (inner and call):
        return inner
    return inner.model_copy(update={"file": call.file, "line": call.line, "text": call.text})


def is_telling(operation: Operation) -> bool:
    """Say whether it does more than move or scale values, which fits at many places."""
    return any(step.verb != MOVE and not step.factor for step in _steps_of(operation))


def listing(
    operations: Sequence[Operation],
    span: Sequence[Operation],
    ends: Iterable[int],
    differing: Sequence[Step],
) -> Listing:
    """List all that a side does. `ends` are the operations that give the span's result."""
    ends = set(ends)
    reached = set(ends)
    for at, operation in enumerate(operations):
        if reached.intersection(operation.parents):
            reached.add(at)
    within = {INPUT, *(operation.place for operation in span)}
    outside = {at: op for at, op in enumerate(operations) if op.place not in within}
    after = [op for at, op in outside.items() if at in reached - ends]
    before = [op for at, op in outside.items() if at not in reached - ends]
    marked, whole = [step.listed(True) for step in differing], steps(span, is_coarse=True)
    # Otherwise the difference lies inside a routine.
    if all(listed in [step.listed(True) for step in whole] for listed in marked):
        marked = [step.listed(step.listed(True) in marked) for step in whole]
    return Listing(
        before=[step.listed() for step in steps(before, is_coarse=True)],
        span=marked,
        after=[step.listed() for step in steps(after, is_coarse=True)],
    )


def _steps_of(operation: Operation) -> list[Step]:
    source, numbers = operation.source, tuple(operation.numbers)
    verb = _VERB_OF.get(operation.name, operation.name.strip("_"))
    if operation.fixed == "mask" and operation.name in ("add", "where", "masked_fill"):
        verb = MASK
    if operation.name == "addmm":
        return [Step(MATMUL, source=source), Step("add", (), Operand.TABLE, source)]
    if verb in (MASK, MOVE, MATMUL, "convolve", NORMALISE):
        return [Step(verb, source=source)]
    operand = Operand.NONE
    if verb in _TAKE_AN_OPERAND and not numbers:
        operand = Operand.TABLE if operation.fixed else Operand.VALUE
    step = Step(verb, numbers, operand, source)
    return [] if step.factor == 1 else [step]
