"""Tensors that a port binds for a site, and that no op reads."""

from collections.abc import Iterator

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.matching import is_within
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.float8 import SCALE_SUFFIXES
from maxparity.diagnose.reads.places import Misreading, ModuleWeights, bound_name, only_moves
from maxparity.records.evidence.weights import ScalesUnread
from maxparity.records.graph import OpRow
from maxparity.records.plan import Quantisation
from maxparity.records.sites import family
from maxparity.reference.noise.quantised import scales, to_float8


class Unread:
    def __init__(self, cones: Cones, tap: str, site: str, sides: Sides) -> None:
        self._ops, self._sides = cones[tap], sides
        own = {bound_name(op, sides) for op in self._ops if op.weight}
        read = {bound_name(op, sides) for op in _read_weights(cones.ops)}
        self.names = [
            name
            for name in sides.sketches[1]
            if name not in read
            if name.rpartition("_scale")[0] in own
            or any(is_within(held, site) for held in sides.identified.get(name, []))
        ]

    def scales(self, weights: ModuleWeights, scheme: Quantisation | None) -> Misreading | None:
        """Without its scales, an fp8 weight is its codes."""
        unscaled = {
            name: op
            for op in self._ops
            if op.weight and op.types[0].startswith("float8")
            for suffix in SCALE_SUFFIXES
            if (name := bound_name(op, self._sides) + suffix) in self.names
        }
        if not (unscaled and scheme):
            return None
        values = weights.values.clone()
        for places in (p for p in map(weights.of_bound, unscaled.values()) if p is not None):
            own = weights.values[places]
            values[places] = to_float8(own / scales(own, scheme.weights, scheme.block, square=True))
        claim = ScalesUnread(scales=tuple(sorted(map(family, unscaled))))
        return Misreading(claim, self._first_to_compute(list(unscaled.values())), [values])

    def _first_to_compute(self, weights: list[OpRow]) -> OpRow:
        moved = {value for op in weights for value in op.results}
        for op in (op for op in self._ops if not moved.isdisjoint(op.operands)):
            if not only_moves(op):
                return op
            moved.update(op.results)
        return weights[0]


def _read_weights(ops: list[OpRow]) -> Iterator[OpRow]:
    """Yield those that reach the tokens, and those that a graph prepares while the model loads."""
    with_tokens = {op.graph for op in ops if not op.is_fixed}
    wanted: set[int] = set()
    for op in reversed(ops):
        if not (op.is_fixed and op.graph in with_tokens and wanted.isdisjoint(op.results)):
            wanted.update(op.operands)
            if op.weight:
                yield op
