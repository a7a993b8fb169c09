"""Finds which of the reference's weights each of the candidate's holds, whatever it is called."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from maxparity.compare.match.sketch import Sketch
from maxparity.records.sites import family
from maxparity.store.dumps.tensors import Array

TOLERANCE = 0.15  # wide enough for any rounding; unrelated weights differ by about 1.4
VECTOR_TOLERANCE = 0.01  # all norms' weights are near 1
MOST_PADDING = 0.25  # of the rows of an embedding or a head


def identify(
    reference: Mapping[str, Sketch], candidate: Mapping[str, Sketch]
) -> dict[str, list[str]]:
    """Map each candidate weight to the reference's that it holds: several if it is fused.

    The layers vote, so a weight that is wrong in one of them keeps the place that it should have.
    """
    by_layer: dict[str, list[str]] = defaultdict(list)
    for name in reference:
        by_layer[layer_of(name)].append(name)
    votes: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for name, sketch in candidate.items():
        near = {other: reference[other] for other in by_layer[layer_of(name)]}
        if held := _held(sketch, near, may_be_padded=not layer_of(name)):
            votes[family(name)][tuple(map(family, held))] += 1
    found = {}
    for name in candidate:
        for families, _ in votes[family(name)].most_common(1):
            held = [pattern.replace("*", layer_of(name), 1) for pattern in families]
            if all(other in reference for other in held):
                found[name] = held
    return found


def layer_of(name: str) -> str:
    return next(iter(re.findall(r"(?<=\.)\d+(?=\.|$)", name)), "")


def _held(sketch: Sketch, reference: Mapping[str, Sketch], may_be_padded: bool) -> list[str]:
    """Lay the reference's weights end to end until they fill this one, either way up."""
    tolerance = VECTOR_TOLERANCE if sketch.is_vector else TOLERANCE
    for rows in _views(sketch):
        held: list[str] = []
        padding = MOST_PADDING * len(rows) if may_be_padded and not sketch.is_vector else 0
        while len(rows) > padding:
            fits = {
                name: len(part)
                for name, other in reference.items()
                if other.is_vector == sketch.is_vector
                for part in _views(other)
                if _starts_with(rows, part, tolerance)
            }
            if not fits or (sketch.is_vector and len(fits) > 1):
                break
            name = next(iter(fits))  # of tied weights, the first
            held, rows = [*held, name], rows[fits[name] :]
        if len(rows) <= padding:
            return held
    return []


def _views(sketch: Sketch) -> Iterator[Array]:
    yield sketch.rows.T if sketch.is_vector else sketch.rows
    if sketch.columns is not None:
        yield sketch.columns


def _starts_with(rows: Array, part: Array, tolerance: float) -> bool:
    if len(part) > len(rows):
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.linalg.norm(rows[: len(part)] - part) < tolerance * np.linalg.norm(part))
