"""The reference, run at any precision with a visitor at its taps."""

from collections.abc import Mapping

from torch import nn

from maxparity.records.plan import Reference
from maxparity.reference.arithmetic import Precision, computing
from maxparity.reference.hooks import Visitor, visiting
from maxparity.reference.model import Model, load, logits_of, torch_device
from maxparity.reference.structure import Structure
from maxparity.store.tensors import LOGITS


class Runner:
    def __init__(self, reference: Reference, model: Model = None) -> None:
        """`model` replaces the reference's own, to test a guess."""
        self.model: Model = model or load(reference.model, reference.attention)
        self.structure = Structure(self.model)
        self.device = torch_device(reference.devices)

    def run(
        self, ids: list[int], precision: Precision, modules: Mapping[str, nn.Module], visit: Visitor
    ) -> None:
        blocks = self.structure.at("block").values()
        with computing(self.model, blocks, precision, self.device):
            with visiting(modules, len(ids), visit):
                logits = logits_of(self.model, ids, self.device)
            visit(LOGITS, logits)
