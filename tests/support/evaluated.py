"""Runs one MAX graph both ways: compiled, and through the evaluator."""

from itertools import count

import torch
from max.driver import CPU, Buffer
from max.engine import InferenceSession

from maxparity.candidate.traced.tracing.locations import Locations
from maxparity.candidate.traced.tracing.mlir import Reader, graphs_of
from maxparity.candidate.traced.tracing.sources import Sources
from maxparity.graph.evaluator import Evaluator
from maxparity.graph.numbers import Memory


def evaluator_of(build):
    """`build` traces a graph and returns it."""
    locations = Locations(Sources(None))
    with locations.watching():
        graph = build()
    reader = Reader(graphs_of(graph.module), locations, count(), lambda *_: "")
    return Evaluator(reader.read(graph.name), lambda *_: None)


def evaluate(evaluator, arrays, exact=False):
    """Return the results, and the inputs as they are afterwards."""
    tensors = [torch.tensor(array) for array in arrays]
    kinds = [evaluator.graph.types[value] for value in evaluator.graph.body.arguments]
    given = [Memory(x) if kind.is_buffer else x for x, kind in zip(tensors, kinds, strict=True)]
    return evaluator.run(given, exact), tensors


def compile_graph(graph):
    return InferenceSession(devices=[CPU()]).load(graph)


def execute(model, arrays):
    tensors = [torch.tensor(array) for array in arrays]
    results = model.execute(*map(Buffer.from_dlpack, tensors))
    CPU().synchronize()
    return [torch.from_dlpack(result) for result in results], tensors
