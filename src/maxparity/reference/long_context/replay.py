"""Isolated replay of a request that skips positions, through the reference's own cache."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count, pairwise

import numpy as np
import torch
from torch import Tensor

from maxparity.compare.match.align import CandidateRows
from maxparity.compare.measure.angles import AngleColumns
from maxparity.records.base import Arithmetic
from maxparity.records.long_context import ANGLES, Span
from maxparity.records.sites import Point, module_of
from maxparity.reference.load.hooks import to_numpy, visiting
from maxparity.reference.load.model import Decoder, resumes_by_token
from maxparity.reference.long_context.angles import Angles
from maxparity.reference.long_context.skipping import folding, skip_to
from maxparity.reference.long_context.sparse_ties import KeysFirst
from maxparity.reference.noise.arithmetic import Precision
from maxparity.reference.replay.isolated import forced
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.tensors import Array


@dataclass
class Replayed:
    """What the reference computed in one span."""

    rows: dict[str, Array] = field(default_factory=dict)  # as many as the candidate has, by tap
    angle: float = 0  # the most by which one of the candidate's is off, past rounding


@dataclass
class FarReplay:
    model: ReferenceModel
    candidate: CandidateRows
    points: list[Point]
    ids: list[int]
    arithmetic: Arithmetic  # the candidate's
    folds: bool
    _pairings: dict[int, AngleColumns] = field(
        default_factory=dict
    )  # of each table, in their order

    def __call__(self, spans: list[Span], precision: Precision) -> list[Replayed]:
        model = self.model
        with model.decoding() if precision == "float32" else model.computing(precision):
            return list(self._replay(spans))

    def _replay(self, spans: list[Span]) -> Iterator[Replayed]:
        structure, held = self.model.structure, list[int]()
        decoder = Decoder(self.model.model, self.model.device)
        modules = {
            name: structure.modules[name] for name in {module_of(p.tap) for p in self.points}
        }
        for span in spans:
            replayed = Replayed()
            is_split = span.start and resumes_by_token(self.model.model)
            cuts = range(span.start, span.stop + 1) if is_split else (span.start, span.stop)
            for start, stop in pairwise(cuts):
                held += range(start, stop)
                keys = KeysFirst(held, self.arithmetic == "float32")
                part = _SpanPass(self, span, range(start, stop), replayed, keys)
                with ExitStack() as stack:
                    if start:
                        skip_to(decoder, start, self.folds)
                    if start and self.folds:
                        stack.enter_context(folding(structure.at("block").values(), held))
                    stack.enter_context(visiting(modules, stop - start, part.visit))
                    stack.enter_context(Angles(stop - start, part.turn))
                    stack.enter_context(keys)
                    decoder.feed(self.ids[start:stop])
            yield replayed

    def pairing(
        self, table: int, expected: Array, actual: Array, start: int
    ) -> AngleColumns | None:
        if not start:
            self._pairings[table] = AngleColumns.at_the_start(expected, actual, self.arithmetic)
        return self._pairings.get(table)


class _SpanPass:
    """One pass of the reference, over some or all of a span's positions."""

    def __init__(
        self, replay: FarReplay, span: Span, positions: range, into: Replayed, keys: KeysFirst
    ) -> None:
        self._replay, self._span, self._positions, self._into = replay, span, positions, into
        self._points = {point.tap: point for point in replay.points}
        self._tables, self._keys = count(), keys

    def visit(self, tap: str, rows: Tensor) -> Tensor | None:
        point = self._points.get(tap)
        whole = self._replay.candidate.read(self._span.name, point) if point else None
        if whole is None or whole.shape[1] != rows.shape[1] or not len(actual := self._own(whole)):
            return None
        if self._keys.is_near_a_tie:  # either choice of keys is right, so this point is not judged
            self._keys.is_near_a_tie = False
            return forced(rows, actual)
        earlier = self._into.rows.get(tap)
        own = to_numpy(rows[-len(actual) :])
        self._into.rows[tap] = own if earlier is None else np.concatenate([earlier, own])
        return forced(rows, actual)

    def turn(self, angles: Tensor) -> Tensor | None:
        dump, start = self._replay.candidate.dump, self._positions.start
        if not dump.has(self._span.name, ANGLES):
            return None
        expected, actual = to_numpy(angles), self._own(dump.read(self._span.name, ANGLES))
        if not (pairing := self._replay.pairing(next(self._tables), expected, actual, start)):
            return None
        for_noise = self._replay.arithmetic == "float32" and angles.dtype == torch.float32
        taken, off = pairing.take(expected, actual, start, for_noise)
        self._into.angle = max(self._into.angle, off)
        return torch.tensor(taken, dtype=angles.dtype, device=angles.device)

    def _own(self, rows: Array) -> Array:
        """Pick this pass's, of a span's last rows."""
        first = self._span.stop - len(rows)
        return rows[max(self._positions.start - first, 0) : max(self._positions.stop - first, 0)]
