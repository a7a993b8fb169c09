"""Compares the fixed scales by which a graph quantises activations with the checkpoint's.

Such a scale divides on the way in and multiplies on the way out, so it cancels in the exact
evaluation. Yet on other text than the probes, a wrong one clips or loses values.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor

from maxparity.compare.match.identify import layer_of
from maxparity.graph.data import WEIGHT, Op
from maxparity.graph.evaluator import Evaluator
from maxparity.graph.ops.table import TABLE

TOLERANCE = 1e-3
_STATIC_FLOAT8 = "mo.quantize_static_scaled_float8"
_OF_THE_CACHE = ("k_scale", "v_scale", "kv_scale")
_ROW_BYTES = 32  # by so many of its first, a row of a quantised weight is recognised


class ActivationScales:
    def __init__(self, evaluator: Evaluator, checkpoint: Mapping[str, Tensor]) -> None:
        self._evaluator, self._checkpoint = evaluator, checkpoint
        self._types = evaluator.graph.types
        self._producers = {v: op for op in evaluator.graph.body.walk() for v in op.results}
        self._readers: dict[int, list[Op]] = defaultdict(list)
        for op in evaluator.graph.body.walk():
            for value in op.operands:
                self._readers[value].append(op)
        self._stored: dict[str, float] = {}  # by module, what its input is divided by
        for name, tensor in checkpoint.items():
            module, _, leaf = name.rpartition(".")
            if leaf in ("input_scale", "input_global_scale") and tensor.numel() == 1:
                self._stored[module] = float(tensor if leaf == "input_scale" else 1 / tensor)

    def fault(self, op: Op) -> str | None:
        """Say how the scale that this op holds or quantises by differs from the checkpoint's."""
        if op.kind == WEIGHT:
            return self._cache_fault(op)
        if not self._stored or op in self._evaluator.unknown:
            return None
        if (used := self._divisors(op)) is None:
            return None
        faults = (
            self._input_fault(used, modules, self._types[op.results[0]].dtype)
            for value in op.results
            for modules in self._fed(value)
        )
        return next(filter(None, faults), None)

    def _cache_fault(self, op: Op) -> str | None:
        name = op.attributes["name"]
        if (leaf := name.rpartition(".")[2]) not in _OF_THE_CACHE:
            return None
        bound = self._evaluator.weights(name, True).float().flatten()
        for stored, tensor in self._checkpoint.items():
            if stored.endswith(f".{leaf}") and layer_of(stored) == layer_of(name):
                right = tensor.float().flatten()
                if len(right) == len(bound) and not bound.allclose(right, TOLERANCE, 0):
                    at = (bound - right).abs().argmax()
                    return f"scales the cache by {bound[at]:.6g}, where {stored} is {right[at]:.6g}"
        return None

    def _divisors(self, op: Op) -> list[float] | None:
        """Return the scales of an op that quantises by fixed ones: one, or one for each expert."""
        if not op.results or op.results[0] in self._evaluator.fixed:
            return None
        dtype = self._types[op.results[0]].dtype
        if op.kind == "cast" and dtype.startswith("float8"):  # the port quantises by hand
            while op.kind in ("cast", "min", "max") and (before := self._before(op)):
                op = before
            if op.kind not in ("div", "mul"):
                return None
        elif op.kind != _STATIC_FLOAT8 and dtype != "uint8":  # NVFP4, which takes the inverse
            return None
        fixed = [v for v in op.operands if v in self._evaluator.fixed and self._types[v].is_float]
        if not fixed:
            return None
        scales = self._evaluator.fixed_value(fixed[-1], wide=True, exact=True).flatten()
        divisors: list[float] = (
            scales if op.kind in (_STATIC_FLOAT8, "div") else 1 / scales
        ).tolist()
        return divisors

    def _before(self, op: Op) -> Op | None:
        varying = (value for value in op.operands if value not in self._evaluator.fixed)
        return self._producers.get(next(varying, -1))

    def _fed(self, value: int) -> Iterator[list[str]]:
        """Yield the checkpoint's modules of each matmul that takes a quantised value."""
        if self._types[value].dtype != "uint8" and "float8" not in self._types[value].dtype:
            return
        for op in self._readers[value]:
            if op.kind in TABLE and TABLE[op.kind].moves:
                yield from (modules for result in op.results for modules in self._fed(result))
            elif op.operands[0] == value:
                weights = (v for v in op.operands if v in self._evaluator.fixed)
                modules = [module for weight in weights for module in self._modules(weight, set())]
                yield list(dict.fromkeys(modules))

    def _modules(self, value: int, seen: set[int]) -> Iterator[str]:
        """Yield, in their order, the modules whose quantised weights make up a fixed value."""
        seen.add(value)
        op = self._evaluator.fixed[value]
        if op.kind == WEIGHT:
            rows = _rows(self._evaluator.weights(op.attributes["name"], False))
            yield from (self._by_row[row] for row in rows if row in self._by_row)
        for operand in op.operands:
            if operand not in seen:
                yield from self._modules(operand, seen)

    @cached_property
    def _by_row(self) -> dict[bytes, str]:
        """An adapter may rename, stack and reorder weights, so each is known by one of its rows."""
        found = {}
        for module in self._stored:
            for name in (f"{module}.weight", f"{module}.weight_packed"):
                if name in self._checkpoint:
                    rows = (row for row in _rows(self._checkpoint[name]) if len(set(row)) > 4)
                    found[next(rows, b"")] = module
        return found

    def _input_fault(self, used: list[float], modules: list[str], dtype: str) -> str | None:
        experts: dict[str, list[str]] = defaultdict(list)  # or the one parent of a dense layer
        for module in modules:
            experts[module.rpartition(".")[0]].append(module)
        if len(set(used)) == 1:
            pairs = [(used[0], modules, self._shared(modules))] if modules else []
        elif len(used) == len(experts):
            own = zip(used, experts.values(), strict=True)
            pairs = [(scale, names, [self._stored[n] for n in names]) for scale, names in own]
        else:
            pairs = [(scale, modules, [self._stored[n] for n in modules]) for scale in used]
        factors = (1, 2) if dtype.endswith("fnuz") else (1,)  # the same bits mean half as much
        for scale, names, right in pairs:
            is_right = (
                math.isclose(scale, f * r, rel_tol=TOLERANCE) for r in right for f in factors
            )
            if names and not any(is_right):
                name = max(names, key=self._stored.__getitem__)
                return (
                    f"quantises the input of {name} with a scale of {scale:.6g}, where the "
                    f"checkpoint's is {self._stored[name]:.6g}"
                )
        return None

    def _shared(self, modules: list[str]) -> list[float]:
        """List the scales that may serve all those: their largest, or that of all the experts."""
        found = [max(self._stored[module] for module in modules)]
        for leaf in {module.rpartition(".")[2] for module in modules}:
            own = max(self._stored[module] for module in modules if module.endswith(f".{leaf}"))
            peers = self._by_kind[layer_of(modules[0]), leaf]
            if len(peers) > 1:
                found += [scale for scale in peers if scale >= own]
        return found

    @cached_property
    def _by_kind(self) -> dict[tuple[str, str], list[float]]:
        found = defaultdict(list)
        for module, scale in self._stored.items():
            found[layer_of(module), module.rpartition(".")[2]].append(scale)
        return found


def _rows(weight: Tensor) -> Iterator[bytes]:
    if weight.itemsize == 1 and weight.ndim > 1:
        starts = weight.view(torch.uint8)[..., :_ROW_BYTES].flatten(0, -2).contiguous()
        yield from map(bytes, starts.numpy())
