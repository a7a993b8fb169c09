"""Cuts a faulty module out of the reference, with the candidate's inputs and outputs for it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from maxparity.compare.match.sides import Sides
from maxparity.diagnose.budget import ROWS_AT_THE_HEAD
from maxparity.diagnose.catalogue.mistake import Suspect, Symptom, WeightDifference
from maxparity.diagnose.catalogue.module_replay import Example, ModuleReplay
from maxparity.diagnose.catalogue.token_errors import fit_rows
from maxparity.records.probes import Probe
from maxparity.records.results import Local
from maxparity.records.sites import Point, module_of
from maxparity.records.taps import LOGITS, Tap, output_of
from maxparity.records.verdict import Formula
from maxparity.reference.load.hooks import hidden_of
from maxparity.reference.noise.arithmetic import dtype_of, higher
from maxparity.reference.replay.calls import Calls, RecordedCalls
from maxparity.reference.replay.formulas import formulas_of
from maxparity.reference.replay.isolated import Replay


class FaultyModules:
    def __init__(
        self,
        faults: list[Local],
        probes_by_tap: Mapping[str, set[str]],
        sides: Sides,
        replay: Replay,
        differences: list[WeightDifference],
    ) -> None:
        self._probes, self._sides, self._replay = probes_by_tap, sides, replay
        self._runner, self.differences = replay.runner, differences
        self.model = replay.runner.model
        self._points = {point.tap: point for point in sides.alignment.points}
        watched = {_call(fault) for fault in faults if self.can_replay(fault)}
        self.calls = RecordedCalls(watched, sides, replay)

    def code_of(self, site: str) -> list[Formula]:
        module = self._runner.structure.modules.get(site)
        return [] if module is None else formulas_of(module)

    def untapped_before(self, fault: Local) -> list[str]:
        """List the modules that ran since the last tap, outside the fault's site."""
        return self._points[fault.tap].untapped if fault.tap in self._points else []

    def can_replay(self, fault: Local) -> bool:
        """Say whether one call of one module accounts for the fault's tap."""
        if fault.role == "ids":
            return output_of(module_of(fault.tap)) in self._points
        if fault.tap == LOGITS:
            return self._is_head(fault.site)
        return fault.role == "out" and module_of(fault.tap) == fault.site and not fault.glue

    def replay(self, fault: Local) -> ModuleReplay:
        """Build the fault's replay from the probes in which it could be seen."""
        symptom, probes = Symptom.of(fault), self._probes[fault.tap]
        if symptom == Symptom.CHOICE:
            mixture = module_of(fault.tap)
            fault = fault.model_copy(update={"site": mixture, "tap": output_of(mixture)})
        # Where the head itself was checked, the logits' replay holds only what comes after it.
        head = self._points.get(output_of(fault.site)) if fault.tap == LOGITS else None
        seen = (probe for probe in self._replay.probes if probe.name in probes)
        examples = [self._example(fault, probe, at, head) for at, probe in enumerate(seen)]

        module = nn.Identity() if head else self._runner.structure.modules[fault.site]
        weights = {f"{fault.site}.{name}" for name, _ in module.named_parameters()}
        suspect = Suspect(
            site=fault.site,
            module=module,
            config=self._runner.model.config.get_text_config(),
            arithmetic=self._replay.arithmetic,
            symptom=symptom,
            is_head=self._is_head(fault.site),
            differences=[d for d in self.differences if d.weight in weights],
            experts=self._sides.reference.sites[fault.site].experts,
            chosen=0 if examples[0].experts is None else examples[0].experts.shape[1],
        )
        if fault.tap == LOGITS:
            scale, softcap = self._logit_transform(fault.site, suspect.config)
            suspect = replace(suspect, scale=scale, softcap=softcap)
        takes_each_alone = not head and _call(fault) in self.calls.padded
        return ModuleReplay(suspect, examples, self._runner.device, takes_each_alone)

    def _example(self, fault: Local, probe: Probe, index: int, head: Point | None) -> Example:
        target = self._sides.candidate.read(probe.name, self._points[fault.tap])
        assert target is not None
        start = len(probe.ids) - len(target)
        calls, left_out = self.calls.of(_call(fault), probe.name), 0
        if head:
            calls, left_out = self._after_head(probe, head, len(target)), start
        elif _call(fault) in self.calls.padded:
            calls, left_out = _cut(calls, slice(start, None)), start
        if fault.is_projected and self._is_head(fault.site):
            middle = (fault.position if probe.name == fault.probe else len(probe.ids)) - start
            window = slice(max(middle - ROWS_AT_THE_HEAD, 0), middle + ROWS_AT_THE_HEAD)
            calls = _cut(_cut(calls, slice(-len(target), None)), window)
            target, start = target[window], start + window.start
            left_out = start
        chosen = self._sides.candidate.chosen_experts(probe.name).get(fault.site)
        fit = fit_rows(len(target), index)
        return Example(probe.name, calls, target, start, fit, chosen, left_out)

    def _is_head(self, site: str) -> bool:
        module = self._runner.structure.modules.get(site)
        return module is self._runner.model.get_output_embeddings()

    def _after_head(self, probe: Probe, head: Point, rows: int) -> Calls:
        raw, high = self._sides.candidate.read(probe.name, head), higher(self._replay.arithmetic)
        assert raw is not None
        return {high: ((torch.tensor(raw[-rows:]).to(self._runner.device, dtype_of(high)),), {})}

    def _logit_transform(self, head: str, config: Any) -> tuple[float, float | None]:
        """Read off the reference's dump how it scales its head's output, before any softcap."""
        dump = self._sides.reference.tensors
        softcap = getattr(config, "final_logit_softcapping", None)
        raw = dump.read(dump.probes[0], output_of(head))[-1].astype(float)
        logits = dump.read(dump.probes[0], LOGITS)[-1].astype(float)
        with np.errstate(all="ignore"):
            uncapped = softcap * np.arctanh(logits / softcap) if softcap else logits
            return float(f"{np.nanmedian(uncapped / raw):.6g}"), softcap


def severity(fault: Local) -> float:
    return fault.error / fault.limit


def _call(fault: Local) -> str:
    return fault.site if fault.tap == LOGITS else Tap.parse(fault.tap).call


def _cut(calls: Calls, tokens: slice) -> Calls:
    return {at: ((hidden_of(call)[..., tokens, :],), {}) for at, call in calls.items()}
