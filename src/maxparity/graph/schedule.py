"""Which ops of a graph run in each pass, and when each value can be dropped."""

from collections.abc import Collection, Iterable

from maxparity.graph.data import Block, Op, TracedGraph
from maxparity.graph.dims import Dims


def fixed_values(graph: TracedGraph) -> dict[int, Op]:
    """Return the op behind each value that no input can change, such as a weight or a table."""
    fixed: dict[int, Op] = {}
    for op in graph.body.walk():
        shapes = [graph.types[value].dims for value in op.results]
        shapes += [value for value in op.attributes.values() if isinstance(value, Dims)]
        if (
            all(value in fixed for value in op.operands)
            and all(dims.is_static for dims in shapes)
            and not (op.blocks or graph.has_state(op))
        ):
            fixed |= dict.fromkeys(op.results, op)
    return fixed


def needed_ops(graph: TracedGraph, ops: Iterable[Op], results: Iterable[int]) -> list[Op]:
    """Leave out the ops that neither write a buffer nor lead to a result."""
    wanted, kept = set(results), []
    for op in reversed(list(ops)):
        if wanted.intersection(op.results) or graph.has_state(op):
            wanted.update(op.reads())
            kept.append(op)
    return kept[::-1]


def steps_of(
    graph: TracedGraph, block: Block, fixed: Collection[int]
) -> list[tuple[Op, list[int]]]:
    """Return the ops that are not fixed, each with the values that it is the last to use."""
    needed = needed_ops(graph, block.ops, block.results)
    ops = [op for op in needed if not op.results or op.results[0] not in fixed]
    droppable = {value for op in ops for value in op.results} - set(block.results)
    last = {value: op for op in ops for value in (*op.results, *op.reads()) if value in droppable}
    return [(op, [v for v in {*op.results, *op.reads()} if last.get(v) is op]) for op in ops]
