"""Scales a seeded model's weights until its clamps and soft caps act.

Each is found as the model runs, and the autograd graph leads to the weight that feeds it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # no public mode sees each op

TOKENS, ROUNDS, GROWTH = 96, 14, 1.4
AIM, ACTIVE = 0.01, 0.001  # shares of the values that pass a bound
BENDS = 0.2  # past this, tanh is over 1% from a straight line
# A bound outside these only guards against an overflow or a division by zero.
SMALLEST, LARGEST = 1e-4, 1e4
_SIDES = {  # an op -> the side that each further argument bounds
    **dict.fromkeys(("clamp", "clip", "hardtanh"), (-1, 1)),
    **dict.fromkeys(("clamp_min", "maximum"), (-1,)),
    **dict.fromkeys(("clamp_max", "minimum"), (1,)),
}


class _Cap(NamedTuple):
    weight: str  # the nearest that feeds it
    what: str


class _Watch(TorchDispatchMode):
    """Counts the values that pass each cap, and all that come to it."""

    def __init__(self, model: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # A larger bias would pass a bound with the same values for every token.
        self._names: dict[int, str] = {
            id(p): n for n, p in model.named_parameters() if "bias" not in n
        }
        self.counts: dict[_Cap, list[int]] = defaultdict(lambda: [0, 0])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for what, passed in _caps(func.overloadpacket.__name__.rstrip("_"), args):
            if weight := self._feeder(args[0]):
                counts = self.counts[_Cap(weight, what)]
                counts[:] = counts[0] + int(passed.sum()), counts[1] + passed.numel()
        return func(*args, **(kwargs or {}))

    def _feeder(self, value: Tensor) -> str | None:
        waiting, seen = deque([value.grad_fn] if value.grad_fn else []), set()
        while waiting:
            node = waiting.popleft()
            if name := self._names.get(id(getattr(node, "variable", None))):
                return name
            earlier = [own for own, _ in node.next_functions if own and own not in seen]
            seen.update(earlier)
            waiting.extend(earlier)
        return self._names.get(id(value))


def _caps(op: str, args: Any) -> Iterator[tuple[str, Tensor]]:
    if op == "tanh":
        yield "the soft cap", args[0].abs() > BENDS
    for side, bound in zip(_SIDES.get(op, ()), args[1:], strict=False):
        if isinstance(bound, Tensor):
            bound = bound.item() if bound.numel() == 1 and not bound.grad_fn else None
        if bound is not None and SMALLEST <= abs(bound) <= LARGEST:
            yield f"the clamp at {bound:g}", side * args[0] > side * bound


def activate_caps(model: Any) -> list[str]:
    """Name the caps that no scale activates. Their weights stay as they were."""
    weights = dict(model.named_parameters())
    gains: dict[str, float] = defaultdict(lambda: 1.0)
    size = len(model.get_input_embeddings().weight)
    ids = torch.randint(size, (1, TOKENS), generator=torch.Generator().manual_seed(0))
    hopeless: set[_Cap] = set()
    before: dict[str, Tensor] = {}
    while True:
        shares = _shares(model, ids)
        weak = {cap for cap, share in shares.items() if share < AIM} - hopeless
        if not weak:
            return [f"{c.what} after {c.weight}" for c, share in shares.items() if share < ACTIVE]
        for name in sorted({cap.weight for cap in weak}):
            before.setdefault(name, weights[name].detach().clone())
            gains[name] *= GROWTH
            if gains[name] > GROWTH**ROUNDS:
                gains[name] = 1.0
                hopeless |= {cap for cap in weak if cap.weight == name}
            weights[name].data.copy_(before[name] * gains[name])


def _shares(model: Any, ids: Tensor) -> dict[_Cap, float]:
    model.eval().requires_grad_(True)
    with torch.enable_grad(), _Watch(model) as watch:
        model(ids, use_cache=False)
    model.requires_grad_(False)
    return {cap: passed / count for cap, (passed, count) in watch.counts.items() if count}
