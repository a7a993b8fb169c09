"""Mistakes in weight mapping. Each is recognised from sketches, then rebuilt for a replay."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from maxparity.compare.match.sketch import Sketch
from maxparity.diagnose.catalogue.causes import quantisation
from maxparity.diagnose.catalogue.causes.mixture import SELECTION_BIAS
from maxparity.diagnose.catalogue.mistake import (
    IN_ADAPTER,
    Mistake,
    Mutant,
    Suspect,
    WeightDifference,
)
from maxparity.diagnose.fitting import roundings
from maxparity.diagnose.skipping import Skipped
from maxparity.diagnose.weights.audit import Audit, BoundWeight
from maxparity.records.sites import family
from maxparity.store.dumps.tensors import Array

_ROUNDINGS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float8": torch.float8_e4m3fn}


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    """Make one mistake of the differences in this module that have one description."""
    groups: dict[tuple[str, str], list[WeightDifference]] = defaultdict(list)
    for difference in suspect.differences:
        groups[difference.cause, difference.does].append(difference)
    prefix = f"{suspect.site}."
    for group in groups.values():
        if rebuilt := {d.weight.removeprefix(prefix): d.rebuild() for d in group if d.rebuild}:
            first, apply = group[0], partial(bind, rebuilt)
            does = first.does_to(", ".join(rebuilt))
            weights = tuple(prefix + name for name in rebuilt)
            fix = first.fix
            if selecting := [name for name in rebuilt if name in suspect.selection_biases]:
                fix += f" {SELECTION_BIAS.format(name=selecting[0])}"
            yield Mistake(first.cause, does, "", fix, apply, weights=weights)


def bind(weights: dict[str, Tensor], mutant: Mutant, _: float) -> None:
    for name, values in weights.items():
        mutant.set_weight(name, values)


def weight_differences(audit: Audit, skipped: Skipped) -> list[WeightDifference]:
    """Account for each weight that the candidate bound otherwise than the checkpoint holds it."""
    found = []
    for item in audit.differing():
        with skipped.if_it_raises("the causes in weights", item.name):
            found.append(_recognise(audit, item))
    return found


def _recognise(audit: Audit, item: BoundWeight) -> WeightDifference:
    """Return the first account of the bound weight whose reconstruction has the same sketch."""
    name, values, bound = item.name, item.values, item.bound
    if bound is None or not bound.rows.any():
        return _missing(audit, item)
    if not np.isfinite(bound.rows).all():
        does = "binds values that are not finite in {names}"
        return WeightDifference(name, "non_finite_weight", does, lambda: _poisoned(values, bound))
    for account in (_other_tensor, quantisation.accounts, _altered, _transposed, _rearranged):
        for found in account(audit, item, bound):
            if found.rebuild and audit.same(bound, audit.sketch(found.rebuild())):
                return found
    stored = audit.sketches[name]
    does = "binds other values than the checkpoint's in {names}"
    if bound.rows.shape != stored.rows.shape:
        return WeightDifference(name, "weight_values", "binds {names} in another shape", None)
    if bound.is_vector:
        return WeightDifference(name, "weight_values", does, lambda: _vector(bound, values))
    return WeightDifference(name, "weight_values", does, None)


def _missing(audit: Audit, item: BoundWeight) -> WeightDifference:
    cause, fix = "weight_missing", "Map the checkpoint's name for it in the weight adapter."
    does = f"binds {'zeros' if item.bound else 'nothing'} for {{names}}"
    if item.name.endswith("bias"):
        cause = "bias_dropped"
        fix = "Map it in the weight adapter, and add it where the reference does."
    elif item.name == audit.head and audit.is_tied:
        cause, fix = (
            "head_untied",
            "Tie the head to the embedding: the checkpoint has one for both.",
        )
        does = "has a head of its own, which was never loaded"
    return WeightDifference(item.name, cause, does, lambda: torch.zeros_like(item.values), fix)


def _vector(bound: Sketch, like: Tensor) -> Tensor:
    return torch.tensor(bound.rows).reshape(like.shape)


def _poisoned(values: Tensor, bound: Sketch) -> Tensor:
    if bound.is_vector:
        return _vector(bound, values)
    bad = ~np.isfinite(bound.rows).all(axis=1)[:, None]
    if bound.columns is not None:
        bad = bad & ~np.isfinite(bound.columns).all(axis=1)
    matrix = values.reshape(len(values), -1)
    fits = len(bad) == len(matrix) and bad.shape[1] in (1, matrix.shape[1])
    return matrix.masked_fill(torch.tensor(bad if fits else True), torch.nan).reshape(values.shape)


def _layer(name: str) -> int:
    return int(next(iter(re.findall(r"\.(\d+)\.", name)), 0))


def _inside_block(name: str) -> str:
    return family(name).rpartition("*.")[2]


def _other_tensor(audit: Audit, item: BoundWeight, bound: Sketch) -> Iterator[WeightDifference]:
    name = item.name
    other = next((n for n, stored in audit.sketches.items() if audit.same(bound, stored)), None)
    if other is None or audit.weights[other].shape != item.values.shape:
        return
    back = audit.bound.get(other)
    is_mutual = back is not None and audit.same(back, audit.sketches[name])
    pair, steps = sorted([name, other]), _layer(other) - _layer(name)
    cause, fix = "weight_exchanged" if is_mutual else "weight_misplaced", IN_ADAPTER
    if (name, other) == (audit.head, audit.embedding):
        cause, does = "head_tied", "uses the embedding as its head"
        fix = f"Load {name}: the checkpoint has a head of its own."
    elif family(name) == family(other) and is_mutual:
        does = "has weights of layers {} and {} exchanged".format(*sorted(map(_layer, pair)))
    elif family(name) == family(other):
        cause, way = "weight_from_other_layer", "later" if steps > 0 else "earlier"
        does = f"takes weights from {abs(steps)} {'layers' if abs(steps) > 1 else 'layer'} {way}"
    elif is_mutual:
        does = "has {} and {} exchanged".format(*(pair if steps else map(_inside_block, pair)))
    else:
        does = f"binds {other if steps else _inside_block(other)} as {{names}}"
    yield WeightDifference(name, cause, does, lambda: audit.expected(other), fix)


def _altered(audit: Audit, item: BoundWeight, bound: Sketch) -> Iterator[WeightDifference]:
    name, values, stored = item.name, item.values, audit.sketches[item.name].rows.astype(np.float64)
    if bound.rows.shape != stored.shape:
        return
    for label, dtype in _ROUNDINGS.items():
        does = f"binds {{names}} rounded to {label}"
        yield WeightDifference(
            name, "weight_rounded", does, _later(values, lambda v, d=dtype: v.to(d).float())
        )
    if bound.is_vector:
        for shift in filter(None, roundings(float(np.mean(bound.rows - stored)))):
            cause = "norm_offset" if "norm" in name or ".ln" in name else "weight_shifted"
            does = f"binds {{names}} with {shift:g} added"
            yield WeightDifference(name, cause, does, _later(values, lambda v, s=shift: v + s))
    if stored.any():
        exact = np.vdot(bound.rows, stored) / np.vdot(stored, stored)
        for factor in roundings(float(exact)):
            if abs(factor / exact - 1) < audit.tolerance / 8:
                does = f"binds {{names}} multiplied by {factor:.7g}"
                rebuild = _later(values, lambda v, f=factor: v * f)
                yield WeightDifference(name, "weight_scaled", does, rebuild)
                return


def _later(values: Tensor, alter: Callable[..., Tensor]) -> Callable[[], Tensor]:
    """Put off the work, so that no altered copy of a weight is held."""
    return lambda: alter(values.float())


def _transposed(_: Audit, item: BoundWeight, __: Sketch) -> Iterator[WeightDifference]:
    if item.values.ndim == 2:
        for alter in (lambda v: v.T.reshape(v.shape), lambda v: v.reshape(v.shape[::-1]).T):
            does = "binds {names} transposed"
            yield WeightDifference(item.name, "weight_transposed", does, _later(item.values, alter))


def _rearranged(audit: Audit, item: BoundWeight, bound: Sketch) -> Iterator[WeightDifference]:
    name, values, stored = item.name, item.values, audit.sketches[item.name]
    if values.ndim < 2 or bound.rows.shape != stored.rows.shape:
        return
    rows = _nearest(stored.rows, bound.rows)
    if values.ndim > 2:
        does = "binds the experts of {names} in another order"
        yield WeightDifference(name, "expert_order", does, lambda: values[rows])
        return
    does = f"binds {{names}} with rows {_pattern(rows)}"
    yield WeightDifference(name, "weight_permuted", does, lambda: values[rows])
    if (
        stored.columns is not None
        and bound.columns is not None
        and len(bound.columns) == len(stored.columns)
    ):
        columns = _nearest(stored.columns, bound.columns)
        does = f"binds {{names}} with columns {_pattern(columns)}"
        yield WeightDifference(name, "weight_permuted", does, lambda: values[:, columns])
    sublayer = name.rsplit(".", 2)[0] + "."
    siblings = [
        other
        for other, weight in audit.weights.items()
        if other.startswith(sublayer) and weight.shape[1:] == values.shape[1:]
    ]
    if len(siblings) > 1:
        pooled = _nearest(np.concatenate([audit.sketches[n].rows for n in siblings]), bound.rows)
        yield WeightDifference(
            name,
            "fused_split",
            "binds rows of neighbouring projections in {names}",
            lambda: torch.cat([audit.weights[other] for other in siblings])[pooled],
            "Check the order and the sizes with which the fused projection is joined or split.",
        )


def _nearest(stored: Array, bound: Array) -> Tensor:
    # The search is slow when nothing is near, and then a rough answer is as good.
    return torch.tensor(KDTree(stored).query(bound, eps=1)[1])


def _pattern(order: Tensor) -> str:
    """Describe a permutation: whole heads moved, RoPE's interleaving, or neither."""
    count = len(order)
    for size in (size for size in range(count // 2 + 1, 3, -1) if count % size == 0):
        inside = order.reshape(-1, size) - order[::size, None]
        if (inside == torch.arange(size)).all():
            return f"moved in blocks of {size}, as heads are"
    for size in (size for size in range(4, count + 1, 2) if count % size == 0):
        for shape in ((-1, 2, size // 2), (-1, size // 2, 2)):
            if torch.equal(order, torch.arange(count).reshape(shape).mT.flatten()):
                return f"interleaved within each head of {size}, as for the other RoPE pairing"
    return "permuted"
