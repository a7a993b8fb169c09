"""Lists the distinct ops of a traced model that have a kernel of their own."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from maxparity.candidate.traced.spelling import Spelt, spelt_in_place
from maxparity.candidate.traced.tracing.program import Program
from maxparity.candidate.traced.tracing.tracer import Tracer
from maxparity.candidate.traced.tracing.verifying import unimported
from maxparity.compare.match.identify import layer_of
from maxparity.graph.data import Op
from maxparity.graph.ops.table import TABLE, Use, evidence_of
from maxparity.records.evidence.kernels import CompileLimit, RunLimit
from maxparity.records.kernels import Kernel
from maxparity.records.plan import first_gpu
from maxparity.records.remarks import Remark

LATER_LAYERS = 2  # of a KV cache that stay, where a stray write would show
_GPU = re.compile(r'(?<="gpu:)\d+|(?<=device_ref<\\"gpu\\", )\d+')


@dataclass(frozen=True, eq=False)
class Distinct:
    kernel: Kernel
    program: Program
    op: Op  # the first in that program that an input reaches
    cache: int | None  # the operand that is a KV cache, if a part of that can stand for it


def distinct_ops(tracer: Tracer, only_special: bool = False) -> list[Distinct]:
    """Every graph that the port loads counts, as MAX compiles a tower that no request uses too."""
    alike: dict[str, list[tuple[Program, Op]]] = defaultdict(list)
    for program, _ in tracer.programs:
        for op in _with_a_kernel(program):
            if not only_special or _is_special(op, program):
                alike[_text(op, program, tracer)].append((program, op))
    return [_distinct(json.loads(text), uses, tracer) for text, uses in alike.items()]


def _with_a_kernel(program: Program) -> Iterator[Op]:
    for op in program.graph.body.walk():
        if not (op.spelling and op.operands) or op.blocks:
            continue
        alone = TABLE[op.kind].alone if op.kind in TABLE else "compiles"
        if alone in ("runs", "compiles") or (alone == "fuses" and op.is_custom):
            yield op


def _gpus(op: Op, program: Program) -> set[str]:
    devices = (program.graph.types[value].device for value in (*op.operands, *op.results))
    return {device for device in devices if device.startswith("gpu")}


def _is_special(op: Op, program: Program) -> bool:
    if _gpus(op, program):
        return op.is_custom or op.kind.startswith("composite.") or len(_gpus(op, program)) > 1
    is_known = op in program.evaluator.other or evidence_of(op, program.graph) == "kernel"
    return op.is_custom and not is_known


def _text(op: Op, program: Program, tracer: Tracer) -> str:
    """An op of one GPU is moved to the candidate's first."""
    found: Spelt = spelt_in_place(op, program.evaluator)
    if tracer.defines:
        found["defines"] = tracer.defines
    if libraries := tracer.kernels.libraries_for(op, program.graph):
        found["libraries"] = libraries
    text, gpu = json.dumps(found), str(first_gpu(tracer.candidate.devices))
    return _GPU.sub(gpu, text) if len(_gpus(op, program)) == 1 else text


def _distinct(found: dict[str, Any], uses: list[tuple[Program, Op]], tracer: Tracer) -> Distinct:
    """The graph with the most taps is the text's."""
    program, first = max(uses, key=lambda use: (len(use[0].taps), not _is_fixed(use[1], use[0])))
    evidence, limit = evidence_of(first, program.graph), _limit(first, program, tracer)
    is_known = evidence != "unknown" and TABLE[first.kind].alone == "runs"
    is_comparable = is_known and not _is_fixed(first, program) and len(_gpus(first, program)) <= 1
    cache = _cache(first, program) if is_comparable else None
    if cache is not None and (block := layer_of(f"{first.module}.")):
        shape = found["operands"][cache]["shape"]  # so that no case grows with the model's depth
        shape[2] = min(shape[2], int(block) + LATER_LAYERS + 1)
    kernel = Kernel(
        op=first.kind,
        spelt=found,
        sites=list(dict.fromkeys(op.module for _, op in uses if op.module)),
        source=tracer.sources.source(first.source),
        evidence=evidence,
        is_special=_is_special(first, program),
        is_comparable=is_comparable,
        is_own=tracer.kernels.is_own(first),
        limit=limit,
        fails_to_run=limit is not None and limit.kind in RunLimit,
    )
    return Distinct(kernel, program, first, cache)


def _cache(op: Op, program: Program) -> int | None:
    """Its stride and its table follow it. No other operand may hold an address in it."""
    kinds = [program.graph.types[value] for value in op.operands]
    paged = [at for at, kind in enumerate(kinds) if kind.is_buffer and len(kind.dims) == 6]
    if len(paged) != 1 or op.attributes.get("physical_indices"):
        return None
    is_free = not kinds[paged[0]].dims[0].isdigit()
    is_fed = program.evaluator.fixed.keys().isdisjoint(op.operands[paged[0] : paged[0] + 4])
    return paged[0] if is_free and is_fed else None


def _is_fixed(op: Op, program: Program) -> bool:
    return bool(op.results) and op.results[0] in program.evaluator.fixed


def _limit(op: Op, program: Program, tracer: Tracer) -> Remark | None:
    if op.kind in unimported:
        return CompileLimit.KERNELS_UNIMPORTED.of()
    if op.kind not in TABLE or evidence_of(op, program.graph) == "unknown":
        return None
    target = tracer.candidate.target if _gpus(op, program) else None
    operands = [program.graph.types[value] for value in op.operands]
    architecture = target.architecture if target else ""
    return TABLE[op.kind].limit(Use(op.attributes, operands, architecture, tracer.defines))
