"""Mistakes in how stacked experts are laid out, whether the adapter or the graph makes them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maxparity.diagnose.catalogue.mistake import Mistake, Mutant, Suspect

Alter = Callable[[Tensor], Tensor]
_GATE_UP, _BIAS, _DOWN = "gate_up_proj", "gate_up_proj_bias", "down_proj"
_LAYOUTS = {False: "the two halves", True: "alternate outputs"}


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    experts = getattr(suspect.module, "experts", None)
    if suspect.experts and isinstance(getattr(experts, _GATE_UP, None), Tensor):
        yield from _gate_and_up(experts)
        yield from _transposed(experts)


def _gate_and_up(experts: Any) -> Iterator[Mistake]:
    gate_up, down = getattr(experts, _GATE_UP), getattr(experts, _DOWN)
    axis = 1 if gate_up.shape[1:] == (2 * down.shape[2], down.shape[1]) else 2  # of the outputs
    alternates = not getattr(experts, "is_concatenated", True)
    # Each lists the gate's outputs, and then those of up.
    halves = torch.arange(gate_up.shape[axis])
    pairs = halves.view(-1, 2).T.flatten()
    own, other = (pairs, halves) if alternates else (halves, pairs)
    right, wrong = _LAYOUTS[alternates], _LAYOUTS[not alternates]
    taken = {
        "has gate and up exchanged": own.roll(len(own) // 2),
        f"takes gate and up from {wrong}": other,
        f"lays gate and up out as {wrong}, and takes them from {right}": own[other.argsort()][own],
    }
    stacks = [[_GATE_UP], [_GATE_UP, _BIAS], [_BIAS]] if hasattr(experts, _BIAS) else [[_GATE_UP]]
    for does, outputs in taken.items():
        for names in stacks:
            reorder = partial(_reordered, outputs[own.argsort()], axis)
            yield Mistake(
                "expert_gate_up",
                f"{does} in its experts' {' and '.join(names)}",
                f"takes them from {right}, the gate first",
                f"Apply the activation to the gate: in the reference's {_GATE_UP}, gate and up are "
                f"{right}, in that order. The adapter and the graph must agree on the layout.",
                partial(_alter, names, reorder),
            )


def _transposed(experts: Any) -> Iterator[Mistake]:
    """The shape is right where a matrix is square, or is reshaped in place of being transposed."""
    alters: dict[str, Alter] = {
        "transposed": lambda w: w.mT.reshape(w.shape),
        "reshaped where it needs transposing": lambda w: w.reshape(w.mT.shape).mT,
    }
    for names in ([_GATE_UP], [_DOWN], [_GATE_UP, _DOWN]):
        shapes = [getattr(experts, name).shape for name in names]
        is_square = all(shape[1] == shape[2] for shape in shapes)
        listed = " and ".join(f"{n} is {list(s)}" for n, s in zip(names, shapes, strict=True))
        for how, alter in list(alters.items())[: 1 if is_square else None]:
            yield Mistake(
                "expert_transposed",
                f"reads each expert's {' and '.join(names)} {how}",
                "",
                f"In the reference, {listed}. Exchange the last two axes, with a transpose and not "
                "a reshape, only if the op that reads it needs them the other way.",
                partial(_alter, names, alter),
            )


def _reordered(order: Tensor, axis: int, stack: Tensor) -> Tensor:
    return stack.index_select(min(axis, stack.ndim - 1), order.to(stack.device))


def _alter(names: Sequence[str], alter: Alter, mutant: Mutant, _: float) -> None:
    for name in names:
        mutant.set_weight(f"experts.{name}", alter(getattr(mutant.module.experts, name)))
