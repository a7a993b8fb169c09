"""Makes the routers of a traced graph send each token to the experts that we name."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.data import Op, TracedGraph
from maxparity.graph.ops.table import TABLE
from maxparity.reference.load.routing import distances, steered_top_k


class SteeredRouters:
    """Computes, in the evaluator's place, the ops that choose experts or groups of them."""

    def __init__(self, targets: Sequence[int], experts: int) -> None:
        self._targets, self._experts = torch.tensor(targets), experts
        self._next: Counter[int] = Counter()  # token, for the choices of each width

    def computes(self, op: Op, graph: TracedGraph) -> bool:
        if op.kind != "top_k":
            return op.kind in TABLE and TABLE[op.kind].routes
        *rows, width = dims = graph.types[op.operands[0]].dims
        is_per_token = len([dim for dim in rows if dim != "1"]) == 1
        is_last = op.attributes["axis"] in (-1, len(dims) - 1)
        return is_per_token and is_last and width.isdigit() and not self._experts % int(width)

    def __call__(
        self, op: Op, graph: TracedGraph, operands: Sequence[Any], exact: bool
    ) -> list[Tensor]:
        if op.kind == "top_k":
            scores = operands[0]
            targets = self._targets_of(scores.shape[:-1].numel(), scores.shape[-1])
            return list(steered_top_k(scores, op.attributes["k"], targets, self._experts))
        # A fused router's bias decides only the choice. Its scores lie between 0 and 1.
        *first, _, factor = operands
        targets = self._targets_of(len(first[0]), self._experts)
        bias = -2.0 * distances(targets, self._experts)
        definition = TABLE[op.kind]
        unrounded = {"exact": True, "declared": lambda x: x}  # or our bias would swamp the scores
        keywords = {
            k: v for k, v in (op.attributes | unrounded).items() if k in definition.keywords
        }
        return list(definition.compute(*first, bias, factor, **keywords))

    def _targets_of(self, tokens: int, width: int) -> Tensor:
        """Each device's router has all the tokens, or those after the last device's."""
        places = (self._next[width] + torch.arange(tokens)) % len(self._targets)
        self._next[width] += tokens
        return self._targets[places]
