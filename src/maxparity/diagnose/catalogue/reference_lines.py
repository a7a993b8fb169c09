"""Finds the reference's line that a fault concerns."""

from collections.abc import Collection, Sequence
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # PyTorch's way to see each operation

from maxparity.diagnose.catalogue.mistake import Guess
from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.diagnose.op_diff.actions import steps
from maxparity.diagnose.op_diff.pair import Criterion, Pair
from maxparity.records.taps import LOGITS
from maxparity.records.verdict import Source
from maxparity.reference.replay.frames import model_frames
from maxparity.reference.replay.rerun import Rerun
from maxparity.reference.replay.tape import Locate
from maxparity.reference.runner import ReferenceModel

TOLERANCE = 1e-6
_ARITHMETIC = ("add", "sub", "mul", "div", "tanh", "clamp")


def changed_line(
    replay: ModuleReplay, others: Sequence[Guess], guess: Guess, locate: Locate
) -> Source | None:
    """Give the first line whose result the guess changes. With `others` it explains the module."""
    failing = zip(replay.examples, replay.by_example(replay.judge(others).failing), strict=True)
    example = min(failing, key=lambda pair: (not pair[1].any(), len(pair[0].target)))[0]
    plain, altered = (Rerun(*replay.as_function(g, example), locate) for g in ([], [guess]))
    altered.tape.ends["in"] = altered.output.reshape(example.tokens, -1)
    pair = Pair(plain, altered.tape, Criterion(None, lambda _: 0), TOLERANCE)
    places = pair.unmatched_behind(plain.last) or plain.parents(plain.last)
    operations = [plain.tape.operations[plain.places[place][0]] for place in places]
    # Inside a norm the very operation tells more than the norm's call does.
    is_coarse = any(operation.routine == "rope" for operation in operations[:1])
    return next((a.source for a in steps(operations, is_coarse) if a.source), None)


def choosing_line(replay: ModuleReplay, locate: Locate) -> Source | None:
    """Give the line of a mixture's last top-k, which chooses the experts."""
    example = min(replay.examples, key=lambda example: example.tokens)
    operations = Rerun(*replay.as_function([], example), locate).tape.operations
    return next((op.source for op in reversed(operations) if op.name == "topk"), None)


def glue_lines(
    model: ReferenceModel, ids: list[int], taps: Collection[str], locate: Locate
) -> dict[str, Source | None]:
    """Give each tap the first arithmetic since the tap before it, or else the line that calls."""
    found, seen = {}, _Arithmetic(locate)

    def visit(tap: str, rows: Tensor) -> None:
        if tap in taps:  # logits come without their padding
            sizes = (size for size in seen.firsts if rows.numel() <= size < 2 * rows.numel())
            caller = None if tap == LOGITS else locate(model_frames())
            found[tap] = next((seen.firsts[size] for size in sizes), caller)
        seen.firsts.clear()

    with seen:
        model.run(ids, "float32", model.structure.coarse, visit)
    return found


class _Arithmetic(TorchDispatchMode):
    def __init__(self, locate: Locate) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._locate = locate
        self.firsts: dict[int, Source | None] = {}  # by the size of the result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_arithmetic = func.overloadpacket.__name__.rstrip("_") in _ARITHMETIC
        if is_arithmetic and result.numel() not in self.firsts:
            self.firsts[result.numel()] = self._locate(model_frames())
        return result
