"""Says what a stretch of operations does, in words that are the same on both sides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from maxparity.records.tape import Operation
from maxparity.records.verdict import Source
from maxparity.reference.replay.tape import INPUT

MOST_TOLD = 4
_VERBS = {
    "multiplies matrices": ("mm", "bmm", "addmm", "baddbmm"),
    "convolves": ("convolution",),
    "multiplies by": ("mul",),
    "divides by": ("div",),
    "adds": ("add",),
    "subtracts": ("sub",),
    "subtracts from": ("rsub",),
    "raises to the power": ("pow",),
    "clamps to": ("clamp", "clamp_min", "clamp_max", "minimum", "maximum", "hardtanh"),
    "negates": ("neg",),
    "sums": ("sum", "index_add", "scatter_add"),
    "takes the mean": ("mean",),
    "takes the maximum": ("amax", "max"),
    "takes the top": ("topk",),
    "takes a softmax": ("_softmax", "_safe_softmax"),
    "takes a running sum": ("cumsum",),
    "takes an inverse square root": ("rsqrt",),
    "takes a square root": ("sqrt",),
    "masks": ("masked_fill",),
    "normalises": ("native_layer_norm", "native_group_norm", "_fused_rms_norm"),
    "rounds": ("_to_copy", "round"),
    "picks or reorders values": (
        *("index", "index_select", "gather", "cat", "stack", "roll", "flip", "repeat", "where"),
        *("slice", "select", "split", "split_with_sizes", "unbind", "constant_pad_nd"),
        *("copy", "clone", "index_put", "view", "_unsafe_view", "permute", "transpose"),
        *("alias", "expand", "squeeze", "unsqueeze", INPUT),
    ),
}
_VERB_OF = {name: verb for verb, names in _VERBS.items() for name in names}
MOVES = "picks or reorders values"
_TAKES_AN_OBJECT = ("multiplies by", "divides by", "adds", "subtracts", "subtracts from")
_SCALES = ("multiplies by", "divides by")


@dataclass(frozen=True, eq=False)
class Action:
    verb: str
    numbers: tuple[float, ...] = ()
    what: str = ""  # stands in for the numbers
    source: Source | None = None

    @property
    def factor(self) -> float | None:
        """By how much it scales, if that is all that it does."""
        if self.verb not in _SCALES or len(self.numbers) != 1 or not self.numbers[0]:
            return None
        return self.numbers[0] if self.verb == _SCALES[0] else 1 / self.numbers[0]

    def is_like(self, other: "Action") -> bool:
        if self.factor and other.factor:
            return math.isclose(self.factor, other.factor, rel_tol=1e-6)
        pairs = zip(self.numbers, other.numbers, strict=False)
        is_alike = (self.verb, self.what) == (other.verb, other.what)
        is_alike &= len(self.numbers) == len(other.numbers)
        return is_alike and all(math.isclose(a, b, rel_tol=1e-6) for a, b in pairs)

    def __str__(self) -> str:
        numbers = " and ".join(str(float(f"{number:.7g}")) for number in self.numbers)
        if self.verb in ("takes the top", "raises to the power"):
            numbers = numbers.removesuffix(".0")
        joint = " with " * bool(numbers and self.verb.startswith("applies"))
        return f"{self.verb}{joint or ' '}{numbers or self.what}".strip()


def actions(operations: Sequence[Operation], is_coarse: bool) -> list[Action]:
    """Shards and the turns of a loop are told once. A coarse account names whole routines."""
    once = list({operation.place: operation for operation in operations}.values())
    computing = [op for op in once if op.routine == "rope" or _VERB_OF.get(op.name) != MOVES]
    found: list[Action] = []
    for routine, group in groupby(computing, lambda op: op.routine if is_coarse else ""):
        run = list(group)
        # A norm's last product, with its weight, is not yet a normalisation.
        is_whole = any(
            "sqrt" in op.name or "norm" in op.name or (op.name == "mul" and len(op.parents) > 1)
            for op in run
        )
        if routine == "rope" and any(op.name == "mul" for op in run):
            found.append(Action("rotates", source=call_of(run[0])))
        elif routine == "norm" and is_whole:
            found.append(Action("normalises", source=call_of(run[0])))
        else:
            found += [action for op in run for action in _action(op) if action.verb != MOVES]
    return found


def call_of(operation: Operation) -> Source | None:
    """Give the line that calls the operation's routine, with the operation's own frames."""
    inner, call = operation.source, operation.routine_call
    return call.model_copy(update={"stack": inner.stack}) if inner and call else inner


def is_telling(operation: Operation) -> bool:
    """Say whether it does more than move or scale values, which fits at many places."""
    return any(action.verb != MOVES and not action.factor for action in _action(operation))


def _action(operation: Operation) -> list[Action]:
    source, numbers = operation.source, tuple(operation.numbers)
    verb = _VERB_OF.get(operation.name, f"applies {operation.name.strip('_')}")
    if operation.fixed == "mask" and operation.name in ("add", "where", "masked_fill"):
        verb = "masks"
    if verb in ("masks", MOVES, "multiplies matrices", "convolves", "normalises"):
        bias = [Action("adds", (), "a weight or a table", source)] * (operation.name == "addmm")
        return [Action(verb, source=source), *bias]
    what = "a weight or a table" if operation.fixed else "another of its values"
    needs_one = verb in (*_TAKES_AN_OBJECT, "clamps to") and not numbers
    action = Action(verb, numbers, what if needs_one else "", source)
    return [] if action.factor == 1 else [action]


def tell(found: Sequence[Action]) -> str:
    if len(found) <= MOST_TOLD + 1:
        return ", then ".join(map(str, found))
    return f"{tell(found[:MOST_TOLD])}, then goes on for {len(found) - MOST_TOLD} more steps"
