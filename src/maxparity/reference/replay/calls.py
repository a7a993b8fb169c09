"""Records the arguments that modules get when the reference is fed the candidate's values."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from maxparity.compare.match.sides import Sides
from maxparity.records.probes import Probe
from maxparity.records.sites import module_of
from maxparity.records.taps import Tap, input_of, output_of
from maxparity.records.verdict import Source
from maxparity.reference.load.hooks import Call
from maxparity.reference.noise.arithmetic import Precision, dtype_of, higher
from maxparity.reference.replay.formulas import quoted_line
from maxparity.reference.replay.frames import model_frames, modelling_file
from maxparity.reference.replay.isolated import Replay
from maxparity.store.dumps.tensors import Array

Calls = dict[Precision, Call]


class RecordedCalls:
    """A call is named as in its taps: by its module, or `<module>#2` for the second."""

    def __init__(self, calls: Collection[str], sides: Sides, replay: Replay) -> None:
        self._watched, self._sides, self._replay = calls, sides, replay
        self._low, self._high = replay.arithmetic, higher(replay.arithmetic)
        self._calls: dict[tuple[str, str], Calls] = {}  # by call and probe
        self.locate = partial(quoted_line, home=modelling_file(replay.runner.model))
        self.callers: dict[str, Source | None] = {}  # by module, the line that calls it
        self.padded: set[str] = set()  # calls that take each token alone, with zeros for the first
        if not calls:
            return
        # The first probe shows how each module is called. The dump may then spare the other passes.
        self._record(replay.probes[0], self._low)
        for probe in replay.probes:
            if not self._read_from_dump(probe):
                if probe is not replay.probes[0]:
                    self._record(probe, self._low)
                self._record(probe, self._high)

    def of(self, call: str, probe: str) -> Calls:
        """Give the arguments in the candidate's arithmetic, and in the one above it."""
        return self._calls[call, probe]

    def _record(self, probe: Probe, precision: Precision) -> None:
        counts = Counter[str]()

        def keep(site: str, _: nn.Module, args: Any, kwargs: Mapping[str, Any], __: Any) -> None:
            counts[site] += 1
            if (call := Tap(site, "out", counts[site]).call) in self._watched:
                self._calls.setdefault((call, probe.name), {})[precision] = args, dict(kwargs)
            if site not in self.callers:
                self.callers[site] = self.locate(model_frames())

        modules, outputs = self._replay.runner.structure.coarse, list(map(output_of, self._watched))
        with ExitStack() as stack:
            for site in set(map(module_of, outputs)):
                hook = modules[site].register_forward_hook(partial(keep, site), with_kwargs=True)
                stack.callback(hook.remove)
            self._replay.run_forced(probe, self._sides.alignment.points, precision, until=outputs)

    def _read_from_dump(self, probe: Probe) -> bool:
        """Take the calls from the candidate's dump, if it has the one argument of each."""
        inputs = {}
        for call in self._watched:
            if (rows := self._only_argument(call, probe)) is None:
                return False
            inputs[call] = rows
        for call, rows in inputs.items():
            if missing := len(probe.ids) - len(rows):
                self.padded.add(call)
            (like,), _ = self.of(call, self._replay.probes[0].name)[self._low]
            given = functional.pad(torch.tensor(rows), (0, 0, missing, 0))[None]
            self._calls[call, probe.name] = {
                self._low: ((given.to(like),), {}),
                self._high: ((given.to(like.device, dtype_of(self._high)),), {}),
            }
        return True

    def _only_argument(self, call: str, probe: Probe) -> Array | None:
        first, dump = self._replay.probes[0], self._sides.candidate.dump
        source = self._sides.alignment.sources.get(input_of(call), "")
        if (call, first.name) not in self._calls or not dump.has(probe.name, source):
            return None
        rows, (args, kwargs) = dump.read(probe.name, source), self.of(call, first.name)[self._low]
        shape = (1, len(first.ids), rows.shape[1])
        is_plain = len(args) == 1 and not kwargs and getattr(args[0], "shape", ()) == shape
        if not is_plain or not args[0].is_floating_point() or not np.isfinite(rows).all():
            return None
        is_enough = len(rows) == len(probe.ids) or self._needs_only(call, probe, len(rows))
        return rows if is_enough else None

    def _needs_only(self, call: str, probe: Probe, rows: int) -> bool:
        """Say whether the last rows of a module's input give all that is stored of its output."""
        site, dump = module_of(output_of(call)), self._sides.candidate.dump
        source = self._sides.alignment.sources.get(output_of(call), "")
        if (
            site in self._replay.runner.structure.mixers
            or self._sides.reference.sites[site].experts
        ):
            return False
        return dump.has(probe.name, source) and dump.slot(probe.name, source).rows <= rows
