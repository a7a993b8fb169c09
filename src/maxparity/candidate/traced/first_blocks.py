"""Evaluates a graph only as far as the first block of each kind."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from maxparity.candidate.traced.runner import TracedModel
from maxparity.candidate.traced.tracing.program import Program
from maxparity.graph.data import CONSTANT, WEIGHT, Op, TracedGraph
from maxparity.graph.evaluator import Evaluator
from maxparity.graph.schedule import needed_ops
from maxparity.patching import Patches
from maxparity.records.sites import depth_in_block

_LEFT_OUT = "left out"  # no op is of this kind, so the evaluator gives it seeded noise


@contextmanager
def first_blocks(model: TracedModel, with_head: bool = False) -> Iterator[None]:
    """Meanwhile the logits mean nothing, and the only taps are those of the last module to run.

    With `with_head`, what follows the blocks runs too, on noise.
    """
    with Patches() as patches:
        for program, _ in model.tracer.programs:
            if (program.has_run or with_head) and any(tap.role == "out" for tap, _ in program.taps):
                patches.update(vars(program), _shortened(program, model, with_head))
        yield


def _shortened(program: Program, model: TracedModel, with_head: bool) -> dict[str, Any]:
    graph, kept = program.graph, _until_the_last_kind(program)
    sites = [tap.site for tap, _ in program.taps if tap.role == "out"]
    last = next((site for site in reversed(sites) if _block_of(site) in kept), sites[-1])
    taps = [(tap, at) for tap, at in program.taps if tap.site == last and tap.role != "ids"]
    results = (*graph.body.results[: program.own], *(graph.body.results[at] for _, at in taps))
    ops = needed_ops(graph, _without_later_blocks(program, kept, with_head), results)
    short = replace(graph, body=replace(graph.body, ops=tuple(ops), results=results))
    return {
        "graph": short,
        "taps": [(tap, at) for at, (tap, _) in enumerate(taps, program.own)],
        "evaluator": Evaluator(short, program.evaluator.weights, model.tracer.kernels),
    }


def _block_of(module: str) -> str | None:
    parts = module.split(".")
    at = next((at for at, part in enumerate(parts) if part.isdigit()), None)
    return None if at is None else ".".join(parts[: at + 1])


def _until_the_last_kind(program: Program) -> set[str]:
    """Two blocks are of one kind if their sublayers have the same ops, attributes and types."""
    kinds: dict[str | None, list[str]] = defaultdict(list)
    for op in program.graph.body.ops:
        if depth_in_block(op.module) and not _is_fixed(op, program):
            kinds[_block_of(op.module)].append(_signature(op, program.graph))
    blocks, seen = list(kinds), list(kinds.values())
    return set(filter(None, blocks[: max(map(seen.index, seen), default=-1) + 1]))


def _signature(op: Op, graph: TracedGraph) -> str:
    widths = [[dim for dim in graph.types[value].dims if dim.isdigit()] for value in op.operands]
    dtypes = [graph.types[value].dtype for value in op.operands]
    return f"{op.kind} {op.attributes} {widths} {dtypes}"


def _is_fixed(op: Op, program: Program) -> bool:
    return op.kind in (CONSTANT, WEIGHT) or any(v in program.evaluator.fixed for v in op.results)


def _without_later_blocks(program: Program, kept: set[str], with_head: bool) -> Iterator[Op]:
    """Unless the head is wanted, also leave out what only those blocks lead to."""
    types, fixed, missing = program.graph.types, program.evaluator.fixed, set[int]()
    for op in program.graph.body.ops:
        floats = {value for value in op.reads() if types[value].is_float and value not in fixed}
        is_left_out = not with_head and bool(floats) and floats <= missing
        if block := _block_of(op.module):
            is_left_out = block not in kept and not _is_fixed(op, program)
        if is_left_out:
            missing.update(op.results)
            yield from (Op(_LEFT_OUT, (), (value,)) for value in op.results)
        else:
            yield op
