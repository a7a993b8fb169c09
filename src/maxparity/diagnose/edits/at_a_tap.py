"""The tests of an edit for a fault in the layers."""

import math
from collections.abc import Sequence

import numpy as np

from maxparity.candidate.traced.runner import TracedModel
from maxparity.compare.measure.metrics import relative_error
from maxparity.records.diagnosis import EditTask
from maxparity.records.probes import Probe
from maxparity.store.dumps.tensors import Array, Dump

STEPPED_TOKENS = 12


def tap_error(task: EditTask, probes: Sequence[Probe], targets: Dump, model: TracedModel) -> float:
    """Hold the tap to the reference's value for the same inputs. Give the error in limits."""
    point, worst = task.point, 0.0
    for probe in (probe for probe in probes if targets.has(probe.name, point.tap)):
        target, rows = targets.read(probe.name, point.tap), model.rows_at(probe.ids, point.source)
        if rows is None or model.unknown_kinds:
            return math.nan
        rows = rows[-len(target) :, point.first_column :][:, : point.width]
        worst = max(worst, _error(rows, target[-len(rows) :]) / task.limit)
        if worst > 1:
            break
    return worst


def stepping_error(model: TracedModel, ids: Sequence[int]) -> float:
    """An edit may suit a whole prompt alone. Run its end in chunks, and second in a batch."""
    ids = ids[:STEPPED_TOKENS]
    whole, middle = model.prefill(ids)[-1:], len(ids) // 2
    other, own = model.open(ids[::-1]), model.open(ids[:-1])
    try:
        for chunk in (middle, 0):
            model.forward([other, own], chunk)
            model.advance(other, ids[0])
            model.advance(own, ids[-1])
        return _error(model.forward([other, own]).logits[1:], whole)
    finally:
        model.close(other)
        model.close(own)


def _error(rows: Array, target: Array) -> float:
    if rows.shape != target.shape or not np.isfinite(rows).all():
        return math.inf
    return float(relative_error(rows, target).max())
