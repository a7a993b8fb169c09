"""What a `KernelHost` is asked to do. It imports no PyTorch, so that the host starts at once."""

import importlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from max.driver import Accelerator
from max.graph import Module
from numpy.typing import NDArray

from maxparity.candidate import mojo_imports  # noqa: F401
from maxparity.candidate.compiled import one_op
from maxparity.candidate.compiled.one_op import Op, Values

_models: dict[str, Any] = {}  # by the op's JSON


def compile_only(ops: Sequence[Op]) -> None:
    if "target" in ops[0]:
        one_op.pretend(ops[0]["target"])
    module, libraries = _module(ops)
    one_op.session_for(ops).compile(module, custom_extensions=libraries)


def load(ops: Sequence[Op]) -> None:
    if any(json.dumps(op) not in _models for op in ops):
        module, libraries = _module(ops)
        loaded = one_op.session_for(ops).load_all(module, custom_extensions=libraries)
        _models.update({json.dumps(op): loaded[f"one_op_{at}"] for at, op in enumerate(ops)})


def results(op: Op, values: Values) -> dict[str, NDArray[Any]]:
    load([op])
    return one_op.results_of(_models[json.dumps(op)], [(op, values)])[0]


def worst_error(op: Op, weights: Path, values: Values, limits: dict[str, float]) -> one_op.Error:
    """`weights` has the values that all of the op's cases share."""
    values = {**_shared(json.dumps(op), weights), **values}
    return one_op.worst_error(results(op, values), values, limits, op)


def ask_gpu(module: str, function: str, sizes: tuple[Any, ...], gpu: int) -> Any:
    """Only a process that pretends no GPU can say how a kernel is launched on the real one."""
    return getattr(importlib.import_module(module), function)(*sizes, Accelerator(gpu))


def _module(ops: Sequence[Op]) -> tuple[Any, list[Path]]:
    """Each op has a graph of its own. Those of one kind share most of a compile's work."""
    if any("libraries" in op for op in ops):  # it is slow to import
        importlib.import_module("maxparity.candidate.max_pipeline.kernel_paths")
    module = Module()
    graphs = [one_op.graph_of([op], f"one_op_{at}", module) for at, op in enumerate(ops)]
    return module, sorted({path for graph in graphs for path in graph.kernel_libraries_paths})


@cache
def _shared(op: str, path: Path) -> Values:
    """Move the weights to their device once."""
    kinds, arrays = one_op.fed_by(json.loads(op)), np.load(path).items()
    return {name: one_op.as_buffer(x, kinds[name]) if name in kinds else x for name, x in arrays}
