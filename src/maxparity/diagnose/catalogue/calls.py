"""Records how faulty modules are called when the reference is fed the candidate's values."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from maxparity.compare.match.sides import Sides
from maxparity.diagnose.catalogue.mistake import Subject
from maxparity.diagnose.catalogue.module_replay import ModuleReplay, Sample, fit_rows
from maxparity.diagnose.weights.audit import Difference
from maxparity.records.probes import Probe
from maxparity.records.results import Local
from maxparity.records.sites import Point, module_of
from maxparity.records.taps import LOGITS, Tap, output_of
from maxparity.records.verdict import Source
from maxparity.reference.load.hooks import Call
from maxparity.reference.noise.arithmetic import Precision, dtype_of, higher
from maxparity.reference.replay.frames import model_frames, modelling_file, source_of
from maxparity.reference.replay.isolated import Replay
from maxparity.store.dumps.tensors import Array

AROUND = 16  # rows to each side of a fault at the head, whose every row would take too long


def is_routing(fault: Local) -> bool:
    return fault.role == "ids"


def _module(fault: Local) -> str:
    return module_of(fault.tap) if is_routing(fault) else fault.site


def _call(fault: Local) -> str:
    """Name the module's call as its taps do: a second one is `<module>#2`."""
    return fault.site if fault.tap == LOGITS else Tap.parse(fault.tap).call


class Recording:
    def __init__(
        self,
        faults: list[Local],
        sides: Sides,
        replay: Replay,
        differences: list[Difference],
    ) -> None:
        self._differences = differences
        self._takes_each_alone: set[str] = set()
        self._sides, self._replay, self._runner = sides, replay, replay.runner
        self._points = {point.tap: point for point in sides.alignment.points}
        self._calls: dict[tuple[str, str], dict[Precision, Call]] = {}
        self.locate = partial(source_of, homes=[modelling_file(self._runner.model)])
        self.callers: dict[str, Source | None] = {}  # by module, the line that calls it
        self._watched = {_call(fault) for fault in faults if self.can_replay(fault)}
        low, high = replay.arithmetic, higher(replay.arithmetic)
        for probe in replay.probes if self._watched else []:
            if probe is replay.probes[0]:
                self._record(probe, low)
            if not self._read_off_the_dump(probe):
                for precision in [high] if probe is replay.probes[0] else [low, high]:
                    self._record(probe, precision)

    def can_replay(self, fault: Local) -> bool:
        """Say whether one call of one module accounts for the fault's tap."""
        if is_routing(fault):
            return output_of(_module(fault)) in self._points
        if fault.tap == LOGITS:
            return self._role(fault.site) == "head"
        return fault.role == "out" and module_of(fault.tap) == fault.site and not fault.glue

    def call(self, module: str, probe: str, precision: Precision) -> Call:
        return self._calls[module, probe][precision]

    def replay(self, fault: Local, probes: set[str]) -> ModuleReplay:
        """Build the fault's replay from the probes in which it could be seen."""
        symptom: Any = "non_finite" if fault.state == "non_finite" else "values"
        if is_routing(fault):
            symptom = "choice"
            fault = fault.model_copy(
                update={"site": _module(fault), "tap": output_of(_module(fault))}
            )
        module = self._runner.structure.modules[fault.site]
        # Where the head itself was checked, the logits' replay holds only what comes after it.
        head = self._points.get(output_of(fault.site)) if fault.tap == LOGITS else None
        samples: list[Sample] = []
        for probe in (probe for probe in self._replay.probes if probe.name in probes):
            target = self._sides.candidate.read(probe.name, self._points[fault.tap])
            assert target is not None
            calls, start = self._calls[_call(fault), probe.name], len(probe.ids) - len(target)
            left_out = start if head or _call(fault) in self._takes_each_alone else 0
            if head:
                calls = self._after_head(probe, head, len(target))
            elif left_out:
                calls = {at: ((args[0][:, start:],), {}) for at, (args, _) in calls.items()}
            if fault.is_projected and self._role(fault.site) == "head":
                first = fault.position if probe.name == fault.probe else len(probe.ids)
                window = slice(max(first - start - AROUND, 0), first - start + AROUND)
                given = {at: args[0][..., -len(target) :, :] for at, (args, _) in calls.items()}
                calls = {at: ((rows[..., window, :],), {}) for at, rows in given.items()}
                target, start = target[window], start + window.start
                left_out = start
            chosen = self._sides.candidate.chosen_experts(probe.name).get(fault.site)
            fit = fit_rows(len(target), len(samples))
            samples.append(Sample(probe.name, calls, target, start, fit, chosen, left_out))
        config = self._runner.model.config.get_text_config()
        scale, softcap = (
            self._logit_transform(fault.site, config) if fault.tap == LOGITS else (1.0, None)
        )
        own = {f"{fault.site}.{name}" for name, _ in module.named_parameters() if not head}
        subject = Subject(
            site=fault.site,
            role=self._role(fault.site),
            module=nn.Identity() if head else module,
            config=config,
            arithmetic=self._replay.arithmetic,
            symptom=symptom,
            differences=[d for d in self._differences if d.weight in own],
            scale=scale,
            softcap=softcap,
            experts=self._sides.reference.sites[fault.site].experts,
            chosen=0 if samples[0].experts is None else samples[0].experts.shape[1],
        )
        is_alone = not head and _call(fault) in self._takes_each_alone
        return ModuleReplay(subject, samples, self._runner.device, is_alone)

    def _role(self, site: str) -> Literal["embedding", "head", "other"]:
        module = self._runner.structure.modules.get(site)
        if module is self._runner.model.get_output_embeddings():
            return "head"
        return "embedding" if isinstance(module, nn.Embedding) else "other"

    def _after_head(self, probe: Probe, head: Point, rows: int) -> dict[Precision, Call]:
        raw = self._sides.candidate.read(probe.name, head)
        assert raw is not None
        high = higher(self._replay.arithmetic)
        values = torch.tensor(raw[-rows:]).to(self._runner.device, getattr(torch, high))
        return {high: ((values,), {})}

    def _logit_transform(self, head: str, config: Any) -> tuple[float, float | None]:
        """Read off the reference's dump how it scales its head's output, before any softcap."""
        dump, softcap = (
            self._sides.reference.tensors,
            getattr(config, "final_logit_softcapping", None),
        )
        raw, logits = (
            dump.read(dump.probes[0], tap)[-1].astype(float) for tap in (output_of(head), LOGITS)
        )
        with np.errstate(all="ignore"):
            uncapped = softcap * np.arctanh(logits / softcap) if softcap else logits
            return float(f"{np.nanmedian(uncapped / raw):.6g}"), softcap

    def _read_off_the_dump(self, probe: Probe) -> bool:
        """Spare the passes if the first probe showed that each module takes only a tapped value."""
        first, dump = self._replay.probes[0], self._sides.candidate.dump
        low, high = self._replay.arithmetic, higher(self._replay.arithmetic)
        found: dict[tuple[str, str], dict[Precision, Call]] = {}
        for call in self._watched:
            seen = self._calls.get((call, first.name), {})
            source = self._sides.alignment.sources.get(f"{call}:in", "")
            if not seen or not dump.has(probe.name, source):
                return False
            rows, (args, kwargs) = dump.read(probe.name, source), seen[low]
            shape = (1, len(first.ids), rows.shape[1])
            is_plain = len(args) == 1 and not kwargs and getattr(args[0], "shape", ()) == shape
            if not is_plain or not args[0].is_floating_point() or not np.isfinite(rows).all():
                return False
            if (missing := len(probe.ids) - len(rows)) and not self._needs_only(call, probe, rows):
                return False
            given = functional.pad(torch.tensor(rows), (0, 0, missing, 0))[None]
            wide = given.to(args[0].device, dtype_of(high))
            found[call, probe.name] = {low: ((given.to(args[0]),), {}), high: ((wide,), {})}
            self._takes_each_alone |= {call} if missing else set()
        self._calls |= found
        return True

    def _needs_only(self, call: str, probe: Probe, rows: Array) -> bool:
        """Say whether those last rows of a module's input give all that is stored of its output."""
        site, dump = call.partition("#")[0], self._sides.candidate.dump
        source = self._sides.alignment.sources.get(f"{call}:out", "")
        is_alone = site not in self._runner.structure.mixers
        is_alone &= not self._sides.reference.sites[site].experts
        stored = dump.slot(probe.name, source).rows if dump.has(probe.name, source) else math.inf
        return is_alone and stored <= len(rows)

    def _record(self, probe: Probe, precision: Precision) -> None:
        def keep(site: str, _: nn.Module, args: Any, kwargs: Mapping[str, Any], __: Any) -> None:
            counts[site] += 1
            call = site if counts[site] == 1 else f"{site}#{counts[site]}"
            if call in self._watched:
                self._calls.setdefault((call, probe.name), {})[precision] = args, dict(kwargs)
            if site not in self.callers:
                self.callers[site] = self.locate(model_frames())

        counts = Counter[str]()
        modules = self._runner.structure.coarse
        with ExitStack() as stack:
            for site in {call.partition("#")[0] for call in self._watched}:
                hook = modules[site].register_forward_hook(partial(keep, site), with_kwargs=True)
                stack.callback(hook.remove)
            outputs = [f"{call}:out" for call in self._watched]
            self._replay.run_forced(probe, self._sides.alignment.points, precision, until=outputs)
