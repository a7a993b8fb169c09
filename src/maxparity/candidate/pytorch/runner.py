"""A PyTorch model as the candidate, run as its user would: loaded in its own dtype."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np
import torch

from maxparity.candidate.interface import Forward, Visit
from maxparity.candidate.pytorch.float32 import StayInFloat32
from maxparity.compare.measure.pooling import POOLINGS, pooled
from maxparity.errors import InputError
from maxparity.records.plan import Candidate, ModelFiles, Port
from maxparity.records.serving import Runtime
from maxparity.records.taps import Tap
from maxparity.records.tasks import TASKS, Task
from maxparity.reference.load.devices import torch_device
from maxparity.reference.load.hooks import to_numpy, visiting
from maxparity.reference.load.model import Decoder, Model, load, logits_of, resumes_by_token
from maxparity.reference.load.routing import routed, steered
from maxparity.reference.load.structure import Structure
from maxparity.reference.noise.quantised import emulate, quantised_modules, rounded
from maxparity.reference.probe.tables import run_until_blocks
from maxparity.store.checkpoints.sentence_files import read_recipe
from maxparity.store.dumps.tensors import Array


def import_patch(port: Port) -> Callable[[Model], object]:
    """Load it by its path, since a file's name need not be a module's."""
    path, name = port.snapshot, port.snapshot.name.replace(".", "_")
    spec = spec_from_file_location(name, path / "__init__.py" if path.is_dir() else f"{path}.py")
    assert spec
    assert spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
        patch = getattr(module, "patch", None)
    except Exception as error:
        problem = traceback.format_exception_only(error)[-1].strip()
        raise InputError(f"candidate_patch: {port.source} does not import: {problem}") from error
    finally:
        sys.path.append(sys.path.pop(0))
    if not callable(patch):
        raise InputError(f"candidate_patch: {port.source} has no function patch(model). Add one.")
    function: Callable[[Model], object] = patch
    return function


@dataclass
class _Request:
    decoder: Decoder
    ids: list[int]
    done: int = 0


def refuse_unworkable(candidate: Candidate) -> None:
    if candidate.devices != "cpu" and not torch.cuda.is_available():
        raise InputError(
            f"devices is '{candidate.devices}', and PyTorch finds no GPU. "
            "Set devices=cpu, or use a CUDA build (pixi run -e cuda ...)."
        )
    if candidate.port:
        import_patch(candidate.port)


@contextmanager
def load_torch(
    candidate: Candidate, exactly: StayInFloat32 | None = None
) -> Iterator["TorchModel"]:
    model = load(
        candidate.model, candidate.attention, "float32" if exactly else candidate.arithmetic
    )
    device = torch_device(candidate.devices)
    if exactly and device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        device = device if candidate.model.sizes.fits_in_float32(memory) else torch.device("cpu")
    with exactly or nullcontext():
        yield _patched(model, candidate, device)


def _patched(model: Model, candidate: Candidate, device: torch.device) -> "TorchModel":
    if scheme := candidate.quantisation:
        # As in a checkpoint, the weights are rounded once, and a patch sees them so.
        for module in quantised_modules(model, scheme).values():
            for weight in (w for w in module.parameters(recurse=False) if w.ndim > 1):
                weight.data = rounded(weight, scheme.weights, scheme.block, square=True)
        emulate(model, scheme.model_copy(update={"weights": "none"}))
    if candidate.port:
        import_patch(candidate.port)(model)
    given = model.to(device), device, candidate.max_length, TASKS[candidate.model.task]
    return TorchModel(*given) if given[-1].generates else TorchEncoder(candidate.model, *given)


class TorchModel:
    def __init__(self, model: Model, device: torch.device, max_length: int, task: Task) -> None:
        self.model, self.device, self._task = model, device, task
        self.structure = Structure(self.model)
        self.visit: Visit | None = None
        self.runtime = Runtime(max_length=max_length, chunked_prefill=not resumes_by_token(model))

    @property
    def mixers(self) -> set[str]:
        return self.structure.mixers

    def settings(self) -> dict[str, Any]:
        return dict(self.model.config.get_text_config().to_dict())

    def weights(self) -> Iterator[tuple[str, Array]]:
        for name, parameter in self.model.named_parameters():
            yield name.removeprefix(self.structure.prefix), to_numpy(parameter)

    def finish_dump(self, folder: Path, dump_again: Callable[[Path], None]) -> None:
        """A PyTorch model has only its taps."""

    def prefill(self, ids: Sequence[int], last: int = 0) -> Array:
        choosings = self.structure.choosings()
        with routed(self.structure.modules, choosings), self._showing(len(ids)):
            logits = logits_of(self.model, list(ids), self.device, self._task)
        for site, choosing in choosings.items():
            if self.visit and choosing.chosen is not None:
                self.visit(Tap(site, "ids"), choosing.chosen)
        return to_numpy(logits)

    def enter(self, ids: Sequence[int]) -> None:
        if visit := self.visit:
            given = self.model, self.structure, list(ids), self.device
            run_until_blocks(*given, lambda name, rows: visit(Tap.parse(name), to_numpy(rows)))

    def steering(self, targets: Sequence[int], experts: int) -> AbstractContextManager[None]:
        mixtures = {name: self.structure.modules[name] for name in self.structure.choosings()}
        return steered(mixtures, targets, experts)

    def open(self, ids: Sequence[int]) -> _Request:
        return _Request(Decoder(self.model, self.device), list(ids))

    def forward(self, handles: Sequence[_Request], chunk: int = 0) -> Forward:
        (request,) = handles
        pending = request.ids[request.done :][: chunk or None]
        span = range(request.done, request.done + len(pending))
        request.done = span.stop
        with self._showing(len(pending)):
            return Forward([span], to_numpy(request.decoder.feed(pending)[None]))

    def advance(self, handle: _Request, token: int) -> None:
        if handle.done == len(handle.ids):
            handle.ids.append(token)

    def close(self, handle: _Request) -> None:
        """A request's cache is its own, and goes with its handle."""

    def forget(self) -> None:
        """transformers keeps no prefix cache."""

    def _showing(self, tokens: int) -> AbstractContextManager[None]:
        if (visit := self.visit) is None:
            return nullcontext()
        modules = self.structure.modules
        return visiting(modules, tokens, lambda name, rows: visit(Tap.parse(name), to_numpy(rows)))


class TorchEncoder(TorchModel):
    """It pads a batch and pools it as sentence-transformers does."""

    def __init__(self, files: ModelFiles, *given: Any) -> None:
        super().__init__(*given)
        self._recipe = read_recipe(files.path)
        self.runtime = self.runtime.model_copy(update={"max_batch_size": 4})

    def embed(self, batch: Sequence[Sequence[int]]) -> Array:
        rows = [torch.tensor(ids, device=self.device) for ids in batch]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, self.model.config.pad_token_id or 0)
        mask = torch.nn.utils.rnn.pad_sequence(list(map(torch.ones_like, rows)), True)
        with torch.no_grad():
            states = to_numpy(self.model(ids, attention_mask=mask)[self._task.output])
        modes = [mode for mode in self._recipe.pooling if mode in POOLINGS] or ["mean"]
        texts = (own[: len(row)] for own, row in zip(states, rows, strict=True))
        return np.stack([pooled(own, modes, bool(self._recipe.normalises)) for own in texts])
