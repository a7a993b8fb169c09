"""A PyTorch candidate whose requests skip positions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from maxparity.candidate.long_context import Watched
from maxparity.candidate.pytorch.runner import TorchModel
from maxparity.records.long_context import Span, positions_of
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.long_context.angles import Angles
from maxparity.reference.long_context.skipping import skip_to
from maxparity.reference.long_context.sparse_ties import KeysFirst


@dataclass
class TorchSkipper:
    runner: TorchModel
    is_exact: bool

    def skip(self, handle: Any, ids: Sequence[int], position: int) -> None:
        handle.ids += ids[len(handle.ids) : position + 1]
        handle.done = position
        skip_to(handle.decoder, position)

    @contextmanager
    def watching(self, ids: Sequence[int], spans: list[Span]) -> Iterator[Watched]:
        """Its inputs are ours, so none is watched."""
        watched = Watched()

        def note(angles: Tensor) -> None:
            watched.angles.append(to_numpy(angles.float()))

        keys = KeysFirst(positions_of(spans), self.is_exact)
        with Angles(spans[-1].stop - spans[-1].start, note), keys:
            yield watched
