"""Writes the graphs that ran as tables: their ops, their taps and the lines behind both."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from maxparity.candidate.traced.activation_scales import ActivationScales
from maxparity.candidate.traced.tracing.own_kernels import OwnKernels
from maxparity.candidate.traced.tracing.port_classes import unbuilt_classes
from maxparity.candidate.traced.tracing.program import Program
from maxparity.candidate.traced.tracing.tracer import Registry, Tracer
from maxparity.graph.data import CONSTANT, NARROW, WEIGHT, Op, TracedGraph
from maxparity.graph.evaluator import held
from maxparity.graph.numbers import may_be_rounded
from maxparity.graph.ops.table import evidence_of
from maxparity.records.graph import OpRow, OwnKernel, Trace
from maxparity.records.sites import name_sites
from maxparity.records.taps import TapRow
from maxparity.store import layout
from maxparity.store.tables import write_records, write_result

MOST_NAMED = 4
LONGEST_LIST = 64  # of integers, in a constant that is stored


def write_trace(tracer: Tracer, folder: Path) -> None:
    ops = [
        row
        for program, registry in tracer.ran
        for row in _op_rows(program, registry, tracer.kernels)
    ]
    write_records(folder / layout.GRAPH, ops)
    write_records(folder / layout.TAPS, [row for p, _ in tracer.ran for row in _tap_rows(p)])
    lines = tracer.adapter.lines()
    write_records(folder / layout.SOURCES, tracer.sources.rows())
    kernels = list(tracer.kernels.records())
    for kernel in (kernel for kernel in kernels if kernel.fault):
        np.savez(folder / kernel.inputs_file, *tracer.kernels.checkers[kernel.op].inputs)
    notes = [*_rounding_notes(tracer), *filter(None, map(_kernel_note, kernels))]
    trace = Trace(
        ops=len(ops),
        has_declared=tracer.has_narrow_values,
        notes=notes,
        adapter_lines=lines,
        kernels=kernels,
        unbuilt=unbuilt_classes(tracer.candidate.port, tracer.sources.classes),
    )
    write_result(folder, trace)


def _kernel_note(kernel: OwnKernel) -> str | None:
    named = f"The port's kernel {kernel.op} ({kernel.place.file})"
    if not kernel.has_run:
        return f"{named} needs a GPU, so it has not run. The port's own PyTorch stood in for it."
    return kernel.fault_elsewhere and f"{named} is wrong at other sizes. {kernel.fault_elsewhere}"


def _op_rows(program: Program, registry: Registry, kernels: OwnKernels) -> Iterator[OpRow]:
    graph, evaluator = program.graph, program.evaluator
    scales = ActivationScales(evaluator, registry.exact.checkpoint)
    for op in graph.body.walk():
        is_fixed = bool(op.results) and op.results[0] in evaluator.fixed
        evidence = "kernel" if op in evaluator.other else evidence_of(op, graph)
        is_cut = op.kind in kernels.checkers and kernels.checkers[op.kind].rounds
        inner = [value for block in op.blocks for value in block.results]
        yield OpRow(
            graph=graph.name,
            kind=op.kind,
            operands=[*op.operands, *inner],
            results=list(op.results),
            types=[str(graph.types[value]) for value in op.results],
            attributes=json.dumps(_attributes(op, graph)),
            module=op.module,
            source=op.source,
            evidence="unknown" if op in evaluator.unknown else evidence,
            failure=evaluator.failures.get(op) if op in evaluator.unknown else None,
            is_fixed=is_fixed,
            has_state=graph.has_state(op),
            weight=op.attributes["name"] if op.kind == WEIGHT else None,
            wrong_scale=scales.fault(op),
            numbers=_numbers(op, graph),
            rounding="a kernel that does not compile for float32"
            if is_cut
            else _rounding(op, graph, registry, is_fixed),
        )


def _tap_rows(program: Program) -> Iterator[TapRow]:
    steps: Counter[tuple[str, str, int]] = Counter()
    for tap, at in program.taps:
        steps[tap.site, tap.role, tap.shard] += 1
        fields = tap._replace(step=steps[tap.site, tap.role, tap.shard])._asdict()
        yield TapRow(**fields, value=program.graph.body.results[at])


def _attributes(op: Op, graph: TracedGraph) -> dict[str, Any]:
    """Of the constants, only short lists of integers are kept, such as the order of axes."""
    if op.kind != CONSTANT:
        return dict(op.attributes)
    constant, kind = op.attributes["value"], graph.types[op.results[0]]
    is_kept = kind.dtype == "int64" and constant.data.nbytes <= 8 * LONGEST_LIST
    return {"value": held(constant, kind).tolist()} if is_kept else {}


def _numbers(op: Op, graph: TracedGraph) -> list[float]:
    if op.kind != CONSTANT:
        return [float(value) for value in op.attributes.values() if type(value) in (int, float)]
    constant, kind = op.attributes["value"], graph.types[op.results[0]]
    if not kind.is_float or not 0 < constant.data.size <= 8:
        return []
    values = held(constant, kind).double() if constant.written is None else constant.written
    return [float(value) for value in values.flatten()]


def _rounding(op: Op, graph: TracedGraph, registry: Registry, is_fixed: bool) -> str | None:
    operands, results = ([graph.types[v] for v in values] for values in (op.operands, op.results))
    if op.kind == WEIGHT and op.attributes["name"] in registry.exact.rounded:
        return "a weight that the adapter computed and rounded"
    if op.kind == CONSTANT and (constant := op.attributes["value"]).written is None:
        is_rounded = results[0].dtype in NARROW and may_be_rounded(held(constant, results[0]))
        return "a 16-bit table" if is_rounded else None
    is_cut = op.kind == "cast" and operands[0].is_float and "int" in results[0].dtype
    return "a cast to integers" if is_cut and not is_fixed else None


def _rounding_notes(tracer: Tracer) -> Iterator[str]:
    if restored := {name for _, registry in tracer.ran for name in registry.exact.restored}:
        named = f" ({name_sites(sorted(restored))})" if len(restored) <= MOST_NAMED else ""
        yield (
            f"{len(restored)} weights{named} are rounded to 16 bits as they load. That is no "
            "fault, and the exact evaluation used them as they were before."
        )
    cuts = {}
    for graph in (program.graph for program, _ in tracer.ran):
        for op in (op for op in graph.body.walk() if op.kind == CONSTANT):
            constant, kind = op.attributes["value"], graph.types[op.results[0]]
            if constant.written is not None and constant.written.size == 1:
                written, cut = constant.written.item(), held(constant, kind).item()
                if abs(cut - written) > 1e-6 * abs(written):
                    cuts[written] = f"{written:.7g} to {cut:.7g}"
    if cuts:
        listed = ", ".join(list(cuts.values())[:MOST_NAMED])
        yield (
            f"Tracing cuts a Python number to its tensor's type: {listed}. "
            "That is no fault, and the exact evaluation used each as it was written."
        )
