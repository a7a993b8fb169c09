"""The logits of every token, from a graph that computes only the last token's.

Such a graph picks the last row of the hidden state and applies its head to that. Here the ops
after the pick run again on all rows. The result counts only if it holds the graph's own row.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from maxparity.graph.data import Op
from maxparity.graph.evaluator import OpError, Pass
from maxparity.graph.schedule import needed_ops

_PICKS = ("gather", "gather_nd", "slice")
_SAME_ROW = 0.05  # another number of rows changes the order of sums, and so the rounding


class EveryToken:
    """Watches one pass over a single request."""

    def __init__(self, watched: Pass, tokens: int, last: int = 0) -> None:
        """With `last`, only so many tokens at the end get their logits."""
        self._pass, self._tokens, self._rows = watched, tokens, last or tokens
        self._whole: dict[int, Tensor] = {}  # a value that is a last row -> all the rows
        self._later: list[Op] = []
        self._sized: list[Op] = []  # they follow from sizes alone, as the numbers of the rows do
        self._of_sizes: set[int] = set()
        self._descendants: set[int] = set()
        self._others: dict[int, object] = {}  # what else the later ops read
        watched.after = self._note

    def results(self, own: list[Tensor]) -> Mapping[int, Tensor]:
        """Return, by their place among `own`, the results that can be had for every token."""
        found = self._run_again(self._whole)
        if all(_ends_in(rows, own[at]) for at, rows in found.items()):
            return found
        # A head that treats a row by its place gives the graph's own only in the first place.
        turned = self._run_again({value: rows.flip(0) for value, rows in self._whole.items()})
        is_by_place = all(
            rows.numel() == self._rows * own[at].numel()
            and _ends_in(rows.reshape(self._rows, -1)[0], own[at])
            for at, rows in turned.items()
        )
        return found if turned and is_by_place else {}

    def _run_again(self, whole: dict[int, Tensor]) -> dict[int, Tensor]:
        evaluator = self._pass.evaluator
        again, unknown = Pass(evaluator, self._pass.exact), set(evaluator.unknown)
        again.sizes, again.takes_other_rows = dict(self._pass.sizes), True
        again.values = self._others | whole
        for value in whole:
            if not (dim := again.types[value].dims[0]).isdigit():
                again.sizes[dim] = self._rows
        try:
            with torch.no_grad():
                for op in (*needed_ops(evaluator.graph, self._sized, self._others), *self._later):
                    again.apply(op)
        except OpError:
            return {}
        finally:
            has_failed, evaluator.unknown = evaluator.unknown != unknown, unknown
        places = () if has_failed else enumerate(evaluator.graph.body.results)
        return {at: again.read(value) for at, value in places if value in self._descendants}

    def _note(self, watched: Pass, op: Op) -> None:
        read = list(op.reads())
        if self._descendants.intersection(read):
            if op.kind.startswith("distributed.") or not watched.evaluator.graph.has_state(op):
                self._later.append(op)
                self._descendants.update(op.results)
                others = set(read) & watched.values.keys() - self._descendants
                self._others |= {value: watched.values[value] for value in others}
        elif all(value in self._of_sizes or value in watched.evaluator.fixed for value in read):
            if not watched.evaluator.graph.has_state(op):
                self._sized.append(op)
                self._of_sizes.update(op.results)
        elif op.kind in _PICKS and op.operands[0] in watched.values and self._tokens > 1:
            whole, last = watched.read(op.operands[0]), watched.read(op.results[0])
            is_row = last.ndim > 1 and len(last) == 1 and last.is_floating_point()
            if is_row and whole.numel() == self._tokens * last.numel():
                rows = whole.reshape(self._tokens, *last.shape[1:])
                if torch.allclose(rows[-1:], last, rtol=0, atol=0, equal_nan=True):
                    self._whole[op.results[0]] = rows[-self._rows :]
                    self._descendants.add(op.results[0])


def _ends_in(rows: Tensor, last: Tensor) -> bool:
    if not last.numel() or rows.numel() % last.numel():
        return False
    found, expected = (
        x.flatten()[-last.numel() :].double().nan_to_num(0, 0, 0) for x in (rows, last)
    )
    return bool((found - expected).norm() <= _SAME_ROW * expected.norm())
