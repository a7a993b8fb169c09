"""The logits of every token, from a graph that computes only the last token's.

Such a graph picks the last row of the hidden state and applies its head to that. Here the ops
after the pick run again on all rows. The result counts only if its last row is the graph's own.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from maxparity.graph.data import Op
from maxparity.graph.evaluator import OpError, Pass

_PICKS = ("gather", "gather_nd", "slice")
_SAME_ROW = 0.05  # another number of rows changes the order of sums, and so the rounding


class EveryToken:
    """Watches one pass over a single request."""

    def __init__(self, watched: Pass, tokens: int, last: int = 0) -> None:
        """With `last`, only so many tokens at the end get their logits."""
        self._pass, self._tokens, self._rows = watched, tokens, last or tokens
        self._whole: dict[int, Tensor] = {}  # a value that is a last row -> all the rows
        self._later: list[Op] = []
        self._descendants: set[int] = set()
        self._others: dict[int, object] = {}  # what else the later ops read
        watched.after = self._note

    def results(self, own: list[Tensor]) -> Mapping[int, Tensor]:
        """Return, by their place among `own`, the results that can be had for every token."""
        evaluator = self._pass.evaluator
        again, unknown = Pass(evaluator, self._pass.exact), set(evaluator.unknown)
        again.sizes, again.takes_other_rows = dict(self._pass.sizes), True
        again.values = self._others | self._whole
        for value in self._whole:
            if not (dim := again.types[value].dims[0]).isdigit():
                again.sizes[dim] = self._rows
        try:
            with torch.no_grad():
                for op in self._later:
                    again.apply(op)
        except OpError:
            return {}
        finally:
            has_failed, evaluator.unknown = evaluator.unknown != unknown, unknown
        places = enumerate(evaluator.graph.body.results)
        found = {at: again.read(value) for at, value in places if value in self._descendants}
        is_same = all(_ends_in(rows, own[at]) for at, rows in found.items())
        return found if is_same and not has_failed else {}

    def _note(self, watched: Pass, op: Op) -> None:
        read = list(op.reads())
        if self._descendants.intersection(read):
            if op.kind.startswith("distributed.") or not watched.evaluator.graph.has_state(op):
                self._later.append(op)
                self._descendants.update(op.results)
                others = set(read) & watched.values.keys() - self._descendants
                self._others |= {value: watched.values[value] for value in others}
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
