"""The reference, run at any precision with a visitor at its taps."""

from collections.abc import Mapping

from torch import nn

from maxparity.records.plan import Reference
from maxparity.reference.arithmetic import Casts, Precision, computing
from maxparity.reference.hooks import Visitor, visiting
from maxparity.reference.model import Model, load, logits_of, torch_device
from maxparity.reference.quantised import emulate
from maxparity.reference.routing import Choosing, routed
from maxparity.reference.structure import Structure
from maxparity.store.tensors import LOGITS

KEPT_UP_TO = 200_000_000  # parameters. A larger model is cast again, block by block, in each pass


class Runner:
    def __init__(self, reference: Reference, model: Model = None) -> None:
        """`model` replaces the reference's own, to test a guess."""
        self.model: Model = model or load(reference.model, reference.attention)
        self.quantisation = reference.quantisation
        if self.quantisation:
            emulate(self.model, self.quantisation)
        self.structure = Structure(self.model)
        self.device = torch_device(reference.devices)
        self._casts: Casts | None = {} if reference.model.sizes.parameters < KEPT_UP_TO else None

    def run(
        self,
        ids: list[int],
        precision: Precision,
        modules: Mapping[str, nn.Module],
        visit: Visitor,
        choosings: Mapping[str, Choosing] | None = None,
    ) -> None:
        blocks = self.structure.at("block").values()
        with computing(self.model, blocks, precision, self.device, self._casts):
            with (
                routed(self.structure.modules, choosings or {}),
                visiting(modules, len(ids), visit),
            ):
                logits = logits_of(self.model, ids, self.device)
            visit(LOGITS, logits)
