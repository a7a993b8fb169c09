"""Steps a traced model through a batch, and keeps the operands that chosen ops get."""

import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from maxparity.candidate.compiled import hosted
from maxparity.candidate.compiled.kernel_host import KernelHost
from maxparity.candidate.max_pipeline.encoder import MaxEncoder
from maxparity.candidate.max_pipeline.internals import (
    LAUNCH_OF_ATTENTION,
    LAUNCH_OF_LATENT,
    SIZES_LAUNCHES,
)
from maxparity.candidate.traced.distinct_ops import Distinct
from maxparity.candidate.traced.runner import TracedModel
from maxparity.candidate.traced.spelling import as_bits
from maxparity.errors import raise_if_out_of_memory
from maxparity.graph.data import Op
from maxparity.graph.evaluator import Pass
from maxparity.graph.numbers import Memory
from maxparity.graph.ops.cache import in_use
from maxparity.patching import Patches
from maxparity.records.kernels import Batch
from maxparity.records.plan import first_gpu
from maxparity.store.dumps.tensors import Array

# `in0`, ... are the operands that an input can change, with NaN where nothing has written, and
# `shape0`, ... the shapes of the results.
Case = dict[str, Array]

IDS = 3, 256  # ordinary tokens in any vocabulary
_log = logging.getLogger(__name__)


def record(model: TracedModel, batch: Batch, kernels: Collection[Distinct]) -> dict[Op, Case]:
    """Return nothing for a batch on which the port raises. The checks of decoding tell of that."""
    cases, wanted = dict[Op, Case](), {own.op: own for own in kernels}

    def before(run: Pass, op: Op) -> None:
        if op in wanted and op not in cases:
            cases[op] = _operands(run, wanted[op])

    def after(run: Pass, op: Op) -> None:
        for at, value in enumerate(op.results if op in cases else ()):
            cases[op].setdefault(f"shape{at}", np.array(run.read(value).shape, np.int64))

    def watch(run: Pass) -> None:
        run.before, run.after, run.as_meant = before, after, True

    try:
        with (
            _as_launched(model),
            model.watching(lambda run: setattr(run, "as_meant", True)),
            _ready_for(model, batch) as step,
            model.watching(watch),
        ):
            step()
    except Exception as error:
        raise_if_out_of_memory()
        _log.info("The model cannot take the batch %s: %r", batch, error)
        return {}
    return cases


@contextmanager
def _ready_for(model: TracedModel, batch: Batch) -> Iterator[partial[Any]]:
    """Fill the cache, and yield what takes the batch's own step."""
    draw = np.random.default_rng(0).integers
    texts = [draw(*IDS, cached + tokens).tolist() for cached, tokens in batch]
    if isinstance(model, MaxEncoder):
        yield partial(model.embed, texts)
        return
    model.forget()
    with ExitStack() as stack:
        handles = []
        for ids, (cached, tokens) in zip(texts, batch, strict=True):
            handles.append(model.open(ids[:cached] if cached and tokens == 1 else ids))
            stack.callback(model.close, handles[-1])
            if cached:
                model.forward(handles[-1:], chunk=cached)
                model.advance(handles[-1], ids[cached])
        yield partial(model.forward, handles)


@contextmanager
def _as_launched(model: TracedModel) -> Iterator[None]:
    """A real kernel reads the sizes of its launch, which a pretend GPU makes up."""
    candidate = model.tracer.candidate

    def ask(name: str, *arguments: Any) -> Any:
        gpu = first_gpu(candidate.devices)
        return host.call(hosted.ask_gpu, SIZES_LAUNCHES, name, arguments[:-1], gpu)

    with KernelHost() as host, Patches() as patches:
        for name in (LAUNCH_OF_ATTENTION, LAUNCH_OF_LATENT) if candidate.has_real_gpus else ():
            patches.set(sys.modules[SIZES_LAUNCHES], name, partial(ask, name))
        yield


def _operands(run: Pass, distinct: Distinct) -> Case:
    operands, kinds = distinct.op.operands, distinct.kernel.spelt["operands"]
    held = {at: run.read(v) for at, v in enumerate(operands) if v not in run.evaluator.fixed}
    tensors = {at: x.real if isinstance(x, Memory) else x for at, x in held.items()}
    if (at := distinct.cache) is not None:
        layers = kinds[at]["shape"][2]
        tensors[at], tensors[at + 1], tensors[at + 3] = in_use(
            tensors[at], tensors[at + 1], tensors[at + 3], layers
        )
    return {f"in{at}": as_bits(x, kinds[at]["dtype"]).copy() for at, x in tensors.items()}
