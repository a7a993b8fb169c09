"""Finds the reference's line for a value that lies between its modules."""

from collections.abc import Collection
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # PyTorch's way to see each operation

from maxparity.records.taps import LOGITS
from maxparity.records.verdict import Source
from maxparity.reference.replay.frames import model_frames
from maxparity.reference.replay.tape import Locate
from maxparity.reference.runner import ReferenceModel

_ARITHMETIC = ("add", "sub", "mul", "div", "tanh", "clamp")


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
