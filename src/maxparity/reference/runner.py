"""The reference, run at any precision with a visitor at its taps."""

import inspect
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from maxparity.records.plan import Reference
from maxparity.records.taps import LOGITS, output_of
from maxparity.records.tasks import TASKS
from maxparity.reference.load.devices import torch_device
from maxparity.reference.load.hooks import EndPass, Visitor, to_numpy, visiting
from maxparity.reference.load.model import (
    Model,
    load,
    load_tokenizer,
    logits_of,
    spare_padding,
    used_vocabulary,
)
from maxparity.reference.load.routing import ExpertChoice, routed
from maxparity.reference.load.structure import Structure
from maxparity.reference.noise.arithmetic import Precision, computing
from maxparity.reference.noise.quantised import emulate, take_as_bound
from maxparity.reference.noise.widening import decoding
from maxparity.store.dumps.tensors import Array

_LAST = "logits_to_keep"


class ReferenceModel:
    def __init__(self, reference: Reference, model: Model = None) -> None:
        """`model` replaces the reference's own, to test a guess."""
        self.model: Model = model or load(reference.model, reference.attention)
        self.task = TASKS[reference.model.task]
        self.quantisation = reference.quantisation
        if self.quantisation:
            if reference.bound:
                take_as_bound(
                    self.model, load(reference.bound, reference.attention), self.quantisation
                )
            emulate(self.model, self.quantisation)
        spare_padding(self.model)
        self.structure = Structure(self.model)
        head = self.model.get_output_embeddings()
        self.heads = [name for name, m in self.structure.at("outer").items() if m is head]
        self._files = reference.model
        self.vocabulary = (
            used_vocabulary(self.tokenizer, self.model) if self.task.generates else None
        )
        self.device = torch_device(reference.devices)

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self._files)

    def computing(self, precision: Precision) -> AbstractContextManager[None]:
        blocks = self.structure.at("block").values()
        return computing(self.model, blocks, precision, self.device)

    def decoding(self) -> AbstractContextManager[None]:
        """Compute in float32, in the way that suits many passes over single tokens."""
        return decoding(self.model, self.structure.at("block").values(), self.device)

    def run(
        self,
        ids: list[int],
        precision: Precision,
        modules: Mapping[str, nn.Module],
        visit: Visitor,
        choosings: Mapping[str, ExpertChoice] | None = None,
        last: int = 0,
    ) -> None:
        """With `last`, the head may run on only so many tokens at the end."""
        visit = self._without_padding(visit)
        options = {_LAST: last} if self._can_spare_rows and 0 < last < len(ids) else {}
        heads = {name: modules[name] for name in self.heads if name in modules}
        others = {name: module for name, module in modules.items() if name not in heads}
        with self.computing(precision), suppress(EndPass):
            with (
                routed(self.structure.modules, choosings or {}),
                visiting(others, len(ids), visit),
                visiting(heads, options.get(_LAST, len(ids)), visit),
            ):
                logits = logits_of(self.model, ids, self.device, self.task, **options)
            visit(LOGITS, logits)

    def logits_at(self, ids: list[int], positions: list[int], precision: Precision) -> Array:
        at = torch.tensor(positions, device=self.device)
        options = {_LAST: at} if self._can_spare_rows else {}
        with self.computing(precision):
            logits = logits_of(self.model, ids, self.device, self.task, **options)
        return to_numpy((logits if options else logits[at])[:, : self.vocabulary])

    def same_experts(self, ids: list[int], precision: Precision) -> dict[str, ExpertChoice]:
        """Prepare to force float32's experts on a rounded run, whose noise then holds no flip."""
        choosings = {} if precision == "float32" else self.structure.choosings()
        if choosings:
            self.run(ids, "float32", {}, lambda *_: None, choosings, last=1)
        chosen = {site: own.chosen for site, own in choosings.items() if own.chosen is not None}
        return self.structure.choosings(chosen)

    @property
    def _can_spare_rows(self) -> bool:
        return bool(self.heads) and _LAST in inspect.signature(self.model.forward).parameters

    def _without_padding(self, visit: Visitor) -> Visitor:
        """Hide the logits of ids that the tokenizer lacks: a port may rightly mask them."""
        taps = [LOGITS, *map(output_of, self.heads)]

        def visit_used(tap: str, rows: Tensor) -> Tensor | None:
            if self.vocabulary is None or tap not in taps:
                return visit(tap, rows)
            used = visit(tap, rows[:, : self.vocabulary])
            return None if used is None else torch.cat([used, rows[:, self.vocabulary :]], dim=1)

        return visit_used
