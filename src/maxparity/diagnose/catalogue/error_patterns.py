"""Measures the shape of an error that no known mistake explains."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from torch import nn

from maxparity.compare.match.sides import Sides
from maxparity.diagnose.catalogue.mistake import Guess, Mistake
from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.records.evidence.catalogue import ErrorPattern, PositionBand, Spike
from maxparity.records.taps import input_of
from maxparity.store.dumps.tensors import Array

BAND_EDGES = (0, 1, 4, 16, 64, 128, 256, np.inf)
SPIKE = 20  # times a row's typical value
_OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense")


def error_pattern(replay: ModuleReplay, sides: Sides) -> ErrorPattern:
    errors, examples = replay.judge([]), replay.examples
    position = np.concatenate([own.start + np.arange(len(own.target)) for own in examples])
    actual = np.concatenate([example.target for example in examples]).astype(np.float64)
    expected = np.concatenate([replay.run([], example) for example in examples])
    sizes = _nonzero(np.linalg.norm(expected, axis=1))
    shares = np.square((actual - expected) / sizes[:, None]).sum(axis=0)
    worst = np.argsort(-shares)[:3].tolist() if shares.any() else []
    return ErrorPattern(
        bands=list(_bands(errors.error, position)),
        onset=0 if errors.passes else int(position[errors.failing].min()),
        is_attention=replay.suspect.is_attention,
        width=len(shares),
        worst_dimensions=worst,
        worst_share=shares[worst].sum() / shares.sum() if worst else 0,
        size_ratio=np.median(np.linalg.norm(actual, axis=1) / sizes),
        spike=_spike(actual, expected),
        by_head=_by_head(replay, sides),
    )


def _bands(error: Array, position: Array) -> Iterator[PositionBand]:
    for low, high in pairwise(BAND_EDGES):
        if (inside := (position >= low) & (position < high)).any():
            first, last = int(position[inside].min()), int(position[inside].max())
            yield PositionBand(first=first, last=last, median_error=np.median(error[inside]))


def _spike(actual: Array, expected: Array) -> Spike | None:
    typical = np.median(np.abs(expected), axis=1, keepdims=True) + 1e-30
    row, column = np.unravel_index(np.argmax(np.abs(actual - expected) / typical), actual.shape)
    candidate, reference = float(actual[row, column]), float(expected[row, column])
    low, high = sorted([abs(candidate), abs(reference)])
    if high < SPIKE * max(typical[row, 0], low / 4):
        return None
    return Spike(dimension=int(column), candidate=candidate, reference=reference)


def _by_head(replay: ModuleReplay, sides: Sides) -> list[float]:
    """Give an attention's error head by head, from the input of its output projection."""
    suspect, dump = replay.suspect, sides.candidate.dump
    example = max(replay.examples, key=lambda own: len(own.target))
    children = dict(suspect.module.named_children())
    last = next((name for name in _OUTPUT_PROJECTIONS if name in children), "")
    source = sides.alignment.names.get(input_of(f"{suspect.site}.{last}"))
    if suspect.attention is None or source is None or not dump.has(example.probe, source):
        return []
    bypass = Mistake("", "", "", "", lambda mutant, _: setattr(mutant.module, last, nn.Identity()))
    actual, expected = dump.read(example.probe, source), replay.run([Guess(bypass)], example)
    if actual.shape[1] != expected.shape[1] or len(actual) > len(expected):
        return []
    expected = expected[-len(actual) :]
    shape = len(actual), -1, getattr(suspect.module, "v_head_dim", suspect.attention.head_dim)
    gaps, sizes = (np.square(x.reshape(shape)).sum((0, 2)) for x in (actual - expected, expected))
    return [float(error) for error in np.sqrt(gaps / _nonzero(sizes))]


def _nonzero(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1)
