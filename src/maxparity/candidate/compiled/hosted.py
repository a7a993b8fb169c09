"""What a `KernelHost` is asked to do. It imports no PyTorch, so that the host starts at once."""

import importlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from max.driver import Accelerator
from numpy.typing import NDArray

from maxparity.candidate import mojo_imports  # noqa: F401
from maxparity.candidate.compiled import one_op
from maxparity.candidate.compiled.one_op import Op, Values


def compile_only(op: Op) -> None:
    if "target" in op:
        one_op.pretend(op["target"])
    one_op.session_for([op]).compile(_graph(json.dumps(op)))


def load(op: Op) -> None:
    _model(json.dumps(op))


def results(op: Op, values: Values) -> dict[str, NDArray[Any]]:
    return one_op.results_of(_model(json.dumps(op)), [(op, values)])[0]


def worst_error(op: Op, weights: Path, values: Values, limits: dict[str, float]) -> one_op.Error:
    """`weights` has the values that all of the op's cases share."""
    values = {**_shared(json.dumps(op), weights), **values}
    return one_op.worst_error(results(op, values), values, limits, op)


def ask_gpu(module: str, function: str, sizes: tuple[Any, ...], gpu: int) -> Any:
    """Only a process that pretends no GPU can say how a kernel is launched on the real one."""
    return getattr(importlib.import_module(module), function)(*sizes, Accelerator(gpu))


@cache
def _graph(op: str) -> Any:
    if json.loads(op).get("libraries"):
        importlib.import_module("maxparity.candidate.max_pipeline.kernel_paths")  # it is slow
    return one_op.graph_of([json.loads(op)])


@cache
def _model(op: str) -> Any:
    return one_op.session_for([json.loads(op)]).load(_graph(op))


@cache
def _shared(op: str, path: Path) -> Values:
    """Move the weights to their device once."""
    kinds, arrays = one_op.fed_by(json.loads(op)), np.load(path).items()
    return {name: one_op.as_buffer(x, kinds[name]) if name in kinds else x for name, x in arrays}
