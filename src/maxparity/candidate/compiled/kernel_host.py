"""Compiles and runs single ops for the evaluator. It is started with `python -m` and a descriptor.

It is a process of its own, since the evaluator's has no compiler, and a kernel may crash.
"""

import json
import sys
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from max.engine import InferenceSession
from max.graph import Graph

from maxparity.candidate.compiled.one_op import add_op, as_array, as_buffer, device_named, type_of
from maxparity.candidate.max_pipeline import kernel_paths  # noqa: F401
from maxparity.store.dumps.tensors import Array


@cache
def _compiled(described: str) -> Any:
    op = json.loads(described)
    types, folders = list(map(type_of, op["operands"])), list(map(Path, op["folders"]))
    with Graph("own_kernel", input_types=types, custom_extensions=folders) as graph:
        graph.output(*add_op(graph, op, list(graph.inputs)))
    names = sorted({kind["device"] for kind in (*op["operands"], *op["results"])})
    return InferenceSession(devices=list(map(device_named, names))).load(graph)


def run(op: dict[str, Any], operands: list[Array]) -> tuple[list[Array], list[Array | None]]:
    """Return the results, and each operand that is a buffer."""
    model = _compiled(json.dumps(op))
    for is_last in (False, True):
        given = list(map(as_buffer, operands, op["operands"]))
        results = model.execute(*given)
        # MAX takes no buffer for a result, but it hands the memory of the last one out again.
        for result, kind in zip(results, op["results"], strict=True):
            if not is_last and "float" in kind["dtype"]:
                result.inplace_copy_from(as_buffer(np.full(result.shape, np.nan), kind))
        if not is_last:
            results = result = None
    kinds = zip(given, op["operands"], strict=True)
    return list(map(as_array, results)), [as_array(x) if k["is_buffer"] else None for x, k in kinds]


def main(descriptor: str) -> None:
    with Connection(int(descriptor)) as connection:
        while request := connection.recv():
            try:
                connection.send(run(*request))
            except Exception as error:  # the evaluator reports it
                connection.send(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
