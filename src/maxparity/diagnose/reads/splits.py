"""The ways in which the devices' reads of a module's weights may be a wrong split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from maxparity.compare.match.cones import Cones
from maxparity.diagnose.reads.places import Misreading, ModuleWeights, Read, reads_of
from maxparity.records.evidence.weights import Share, SplitCause, WrongSplit
from maxparity.records.graph import OpRow

Peers = list[Read]  # one operand of one op, as each device has it


class Splits:
    def __init__(
        self, cones: Cones, tap: str, weights: ModuleWeights, config: Mapping[str, Any]
    ) -> None:
        self._ops, self._weights, self._config = cones.ops, weights, config
        self._cut: list[Peers] = []
        self._whole: list[Peers] = []
        for peers in _peers(reads_of(cones, tap, weights)):
            sizes = [weights.places[name].numel() for name in self._names(peers)]
            is_whole = all(read.places.numel() == sum(sizes) for read in peers)
            (self._whole if is_whole else self._cut).append(peers)

    def shares(self) -> tuple[Share, ...]:
        """Say what each device reads of the weights that are cut."""
        return self._shares(read for peers in self._cut for read in peers)

    def misreadings(self) -> Iterator[Misreading]:
        """Each is borne out by the graph. Only a replay shows whether it is the fault."""
        yield from self._wrong_parts(is_fused=True)
        if any(len(self._segments(peers)) > 1 for peers in self._cut):
            yield from self._wrong_parts(is_fused=False)  # as where gate and up alternate
        yield from self._partial_sum()
        yield from self.summed_copies()

    def summed_copies(self) -> Iterator[Misreading]:
        for peers in (peers for peers in self._whole[::-1] if self._is_summed(peers[0].op)):
            values = self._weights.values.clone()
            values[peers[0].places] *= len(peers)
            claim = WrongSplit(cause=SplitCause.SUMMED_COPIES, shares=self._shares(peers))
            yield Misreading(claim, peers[0].op, [values])

    def _partial_sum(self) -> Iterator[Misreading]:
        """Where each device has its own tokens, those meet only that device's parts."""
        if not self._cut or any(self._is_summed(peers[0].op) for peers in self._cut):
            return
        reads = [read for peers in self._cut for read in peers]
        values = [self._as_on(read.device, reads) for read in self._cut[-1]]
        claim = WrongSplit(cause=SplitCause.PARTIAL_SUM, shares=self.shares())
        yield Misreading(claim, self._cut[-1][0].op, values)

    def _as_on(self, device: str, reads: list[Read]) -> Tensor:
        """Give the weights with zeros for what only the other devices read."""
        values = self._weights.values.clone()
        for read in sorted(reads, key=lambda read: read.device == device):
            values[read.places] = self._weights.values[read.places] if read.device == device else 0
        return values

    def _wrong_parts(self, is_fused: bool) -> Iterator[Misreading]:
        wrong = [
            (read, needed)
            for peers in self._cut
            for read, needed in zip(peers, self._needed(peers, is_fused), strict=False)
            if not torch.equal(read.places, needed)
        ]
        if not wrong:
            return
        values, parts = self._weights.values.clone(), self._weights.parts
        for read, needed in wrong:
            values[needed] = self._weights.values[read.places]
        shares = (Share(device=r.device, reads=parts(r.places), needs=parts(n)) for r, n in wrong)
        claim = WrongSplit(cause=SplitCause.WEIGHT_SPLIT, shares=tuple(shares))
        yield Misreading(claim, wrong[0][0].op, [values])

    def _needed(self, peers: Peers, is_fused: bool) -> list[Tensor]:
        """Give each device's places in a right split with the same shapes, if there is one.

        Each device takes its share of every projection that is fused along the axis of the cut.
        """
        names = self._names(peers)
        whole, shape = self._weights.joined(names), peers[0].places.shape
        if whole is None or whole.ndim != len(shape):
            return []
        axis = max(range(whole.ndim), key=lambda at: whole.shape[at] - shape[at])
        segments = self._segments(peers) if is_fused else [1]
        if len(names) > 1 and axis == 0:
            segments = [len(self._weights.places[name]) for name in names]
        sizes = [read.places.shape[axis] for read in peers]
        cuts = [_divided(segment, sizes, axis) for segment in _divided(whole, segments, axis)]
        needed = [torch.cat(own, axis) for own in zip(*cuts, strict=True)]
        return needed if [x.shape for x in needed] == [r.places.shape for r in peers] else []

    def _segments(self, peers: Peers) -> list[int]:
        """Give the proportions of the projections that the reference holds in one weight."""
        name = self._names(peers)[0]
        if "qkv_proj" in name:
            heads = self._config["num_attention_heads"]
            return [heads, *[self._config.get("num_key_value_heads") or heads] * 2]
        return [1, 1] if "gate_up_proj" in name else [1]

    def _is_summed(self, op: OpRow) -> bool:
        """Say whether its result reaches a sum over devices before another layer takes it."""
        reached = set(op.results)
        for later in (o for o in self._ops if not reached.isdisjoint(o.operands)):
            if "distributed." in later.kind and "reduce" in later.kind:
                return True
            if not (later.has_state or "matmul" in later.kind or "norm" in later.kind):
                reached.update(later.results)
        return False

    def _names(self, peers: Peers) -> list[str]:
        return self._weights.names(*(read.places for read in peers))

    def _shares(self, reads: Iterable[Read]) -> tuple[Share, ...]:
        return tuple(Share(device=r.device, reads=self._weights.parts(r.places)) for r in reads)


def _peers(reads: Iterable[Read]) -> list[Peers]:
    turns, found = Counter[tuple[object, ...]](), defaultdict(list)
    for read in reads:
        role = read.op.module, read.op.kind, read.operand
        turns[role, read.device] += 1
        found[role, turns[role, read.device]].append(read)
    return [peers for peers in found.values() if len(peers) > 1]


def _divided(whole: Tensor, proportions: list[int], axis: int) -> tuple[Tensor, ...]:
    ends = torch.tensor(proportions).cumsum(0) * whole.shape[axis] // sum(proportions)
    return whole.tensor_split(ends[:-1], axis)
