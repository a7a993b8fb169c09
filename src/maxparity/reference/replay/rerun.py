"""One call of a module of the reference: recorded once, then run with other values put in."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # PyTorch's way to see each operation

from maxparity.errors import raise_if_out_of_memory
from maxparity.reference.replay.tape import Locate, Recorder, Tick, as_real, tensors_in

_COSTLY = ("mm", "addmm", "bmm", "convolution")


class _Reached(Exception):
    """Ends a run at the place that was asked for."""


class Rerun:
    def __init__(
        self,
        call: Callable[[Tensor], Tensor],
        given: Tensor,
        locate: Locate,
    ) -> None:
        self._call, self._given = call, given
        recorder, hidden = Recorder(locate), given.clone()
        recorder.add_input(hidden)
        with torch.no_grad(), recorder:
            output = call(hidden)
        self.tape, self._ticks = recorder.tape, recorder.ticks
        self.output = output
        self.places: dict[str, list[int]] = defaultdict(list)
        for at, operation in enumerate(self.tape.operations):
            self.places[operation.place].append(at)
        self.last = self.tape.operations[max(recorder.behind(output))].place

    def parents(self, place: str) -> list[str]:
        """List the places that it reads. A loop's later places are left out, so none recurs."""
        operations, first = self.tape.operations, self.places[place][0]
        read = (operations[p].place for at in self.places[place] for p in operations[at].parents)
        return [other for other in dict.fromkeys(read) if self.places[other][0] < first]

    def values(self, place: str) -> list[Tensor]:
        """Return nothing if any of them was too large to keep."""
        kept = [value for at in self.places[place] if (value := self.tape.values[at]) is not None]
        return kept if len(kept) == len(self.places[place]) else []

    def run(self, forced: Mapping[str, Sequence[Tensor]], until: str | None = None) -> list[Tensor]:
        """Return the output, or the results of a place. Return nothing if the run fails."""
        put = {
            at: value
            for place, values in forced.items()
            for at, value in zip(self.places[place], values, strict=True)
        }
        changed = set(put)
        for at, operation in enumerate(self.tape.operations):
            changed |= {at} if changed.intersection(operation.parents) else set()
        known = {
            self._ticks[at]: value
            for at, value in enumerate(self.tape.values)
            if at not in changed and value is not None and self.tape.operations[at].name in _COSTLY
        }
        wanted = [self._ticks[at] for at in self.places[until]] if until else []
        forcing = _Forcing({self._ticks[at]: value for at, value in put.items()}, known, wanted)
        hidden = self._given.clone().copy_(put.get(0, self._given))
        try:
            with torch.no_grad(), forcing:
                return [self._call(hidden)]
        except _Reached:
            return forcing.found
        except (RuntimeError, IndexError, ValueError):  # a wrong value led it another way
            raise_if_out_of_memory()
            return []


class _Forcing(TorchDispatchMode):
    def __init__(
        self, forced: dict[Tick, Tensor], known: dict[Tick, Tensor], wanted: list[Tick]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._forced, self._known, self._wanted = forced, known, wanted
        self._tick, self.found = 0, list[Tensor]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._tick += 1
        if (known := self._known.get((self._tick, 0))) is not None:
            return known.clone()
        result = func(*args, **(kwargs or {}))
        results = list(tensors_in(result))
        for at, own in enumerate(results):
            if (value := self._forced.get((self._tick, at))) is not None:
                results[at] = own if func._schema.is_mutable else own.clone()
                as_real(results[at]).copy_(value)
                result = results[at] if isinstance(result, Tensor) else type(result)(results)
            if (self._tick, at) in self._wanted:
                self.found.append(as_real(results[at]).clone())
                if (self._tick, at) == self._wanted[-1]:
                    raise _Reached
        return result
