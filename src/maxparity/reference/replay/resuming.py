"""A replay that starts where the candidate's values first differ from those of the last run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn

from maxparity.compare.measure.measurement import Measurement
from maxparity.records.probes import Probe
from maxparity.records.sites import Point
from maxparity.records.taps import output_of
from maxparity.reference.load.hooks import hidden_of
from maxparity.reference.replay.isolated import Replay
from maxparity.store.memo import Memo


@dataclass(eq=False)
class ResumingReplay(Replay):
    memo: Memo
    # Kinds of block that were seen to return only a hidden state.
    _plain: set[type] = field(default_factory=set, init=False)

    def of_probe(self, probe: Probe, points: Sequence[Point]) -> list[Measurement]:
        digests = self.candidate.digests(probe.name, points)
        known: dict[str, Measurement] = {}
        for tap, digest in digests.items():
            if not (arrays := self.memo.get([self.arithmetic, digest])):
                break
            known[tap] = Measurement.from_arrays(tap, probe, arrays)
        if len(known) == len(points):
            return list(known.values())
        with ExitStack() as stack:
            for name, block in self.runner.structure.at("block").items():
                # The candidate's value takes the place of such a block's.
                output = known.get(output_of(name))
                if output and output.finite and not output.kept_from:
                    passing = partial(self._pass_over, block, block.forward)
                    stack.enter_context(patch.object(block, "forward", passing))
            new = [m for m in super().of_probe(probe, points) if m.tap not in known]
        for measurement in (m for m in new if m.tap in digests):
            self.memo.put([self.arithmetic, digests[measurement.tap]], measurement.arrays())
        return [*known.values(), *new]

    def _pass_over(
        self, block: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """A block still runs if it may hand something on to later ones, such as shared keys."""
        if type(block) in self._plain and _are_values((*args, *kwargs.values())):
            return hidden_of((args, kwargs))
        output = forward(*args, **kwargs)
        is_own = type(block).__module__.startswith("transformers.")
        if is_own and isinstance(output, Tensor):
            self._plain.add(type(block))
        return output


def _are_values(values: tuple[Any, ...]) -> bool:
    return all(
        _are_values(x) if isinstance(x, tuple) else isinstance(x, Tensor | int | float | None)
        for x in values
    )
