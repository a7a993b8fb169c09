"""A PyTorch model as the candidate, run as its user would: loaded in its own dtype."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from maxparity.errors import InputError
from maxparity.records.plan import Candidate, Port
from maxparity.records.probes import Probe
from maxparity.reference.hooks import to_numpy, visiting
from maxparity.reference.model import Decoder, Model, load, logits_of, torch_device
from maxparity.reference.structure import Structure
from maxparity.store.tensors import LOGITS, Array, DumpWriter


def import_patch(port: Port) -> Callable[[Model], object]:
    name = port.snapshot.name
    sys.modules.pop(name, None)
    sys.path.insert(0, str(port.snapshot.parent))
    try:
        patch = getattr(importlib.import_module(name), "patch", None)
    except Exception as error:
        problem = traceback.format_exception_only(error)[-1].strip()
        raise InputError(f"candidate_patch: {port.source} does not import: {problem}") from error
    finally:
        sys.path.append(sys.path.pop(0))
    if not callable(patch):
        raise InputError(f"candidate_patch: {port.source} has no function patch(model). Add one.")
    function: Callable[[Model], object] = patch
    return function


class TorchModel:
    def __init__(self, candidate: Candidate) -> None:
        self.device = torch_device(candidate.devices)
        self.model = load(candidate.model, candidate.attention, candidate.encoding)
        if candidate.port:
            import_patch(candidate.port)(self.model)
        self.model.to(self.device)

    def dump(self, name: str, probe: Probe, writer: DumpWriter) -> None:
        def write(tap: str, rows: Tensor) -> None:
            writer.add(name, tap, to_numpy(rows))

        with visiting(Structure(self.model).modules, len(probe.ids), write):
            logits = logits_of(self.model, probe.ids, self.device)
        write(LOGITS, logits)

    def weights(self) -> Iterator[tuple[str, Array]]:
        for name, parameter in self.model.named_parameters():
            yield name.removeprefix(f"{self.model.base_model_prefix}."), to_numpy(parameter)

    def prefill(self, ids: list[int]) -> Array:
        return to_numpy(logits_of(self.model, ids, self.device)[-1:])

    def decode(self, prompt: list[int], forced: list[int]) -> Array:
        decoder = Decoder(self.model, self.device)
        pieces = [prompt, *([token] for token in forced[:-1])]
        return np.stack([to_numpy(decoder.feed(piece)) for piece in pieces])
