"""The arithmetic and the memory traffic of each op, at the sizes of one pass.

Only matrix products count as arithmetic, as for PyTorch's FLOP counter. Traffic is a lower bound:
the compiler is taken to fuse every view and every op that takes each element alone.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from maxparity.candidate.traced.runner import TracedModel
from maxparity.graph.data import Block, Op
from maxparity.graph.evaluator import Pass
from maxparity.graph.ops import elementwise
from maxparity.graph.ops.latent import LONGEST_STEP
from maxparity.graph.ops.table import TABLE
from maxparity.graph.schedule import needed_ops
from maxparity.profile.records import PHASES, OpCost, Phase

Work = dict[str, Any]  # fields of an OpCost

# These read their operands once, write their results, and multiply no matrices.
_STREAMING = re.compile(
    r"(mo\.)?(reduce|distributed|mutable|moe|pad|ep|norm|dequant|interleave|buffer|linalg|mx)\..*"
    r"|(mo|composite)\.(rope|fused_qk_r|rms_norm_|kv_cache\.store|(grouped\.)?quantize|convert_).*"
    r"|(mo\.)?scatter.*|(top|bottom)_k|cumsum|arg_nonzero|range|shape_to_tensor|transfer"
    r"|mo\.mla\.prefill\.ragged\.plan|ggml_.*|gated_group_rmsnorm|rms_norm_fused_residual"
)
# So do these, and they read and write one request's part of a pool of states.
_RECURRENT = re.compile(r"(causal_conv1d|selective_scan|gated_delta|mamba2_ssd).*")


class CostCounter:
    """Counts the work of a prefill and of a decoding step, as the traced graph does them."""

    def __init__(self, model: TracedModel) -> None:
        self._model = model
        self.costs: list[OpCost] = []
        self.rereads: list[int] = []  # the sources that took a request's every token to decode

    def run(self, ids: Sequence[int]) -> None:
        handle = self._model.open(ids)
        for phase in PHASES:
            self._count(handle, phase)
            self._model.advance(handle, ids[-1])
        self._model.close(handle)

    def _count(self, handle: object, phase: Phase) -> None:
        model, costs = self._model, list[OpCost]()

        def watch(started: Pass) -> None:
            """What only a tap needs is left out."""
            program = next(p for p, _ in model.tracer.programs if p.evaluator is started.evaluator)
            body = program.graph.body
            needed = needed_ops(program.graph, body.ops, body.results[: program.own])
            own = set(Block((), tuple(needed), ()).walk())

            def count(ran: Pass, op: Op) -> None:
                if op in own:
                    costs.append(_cost_of(ran, op, phase))

            started.after = count

        with model.watching(watch), model.noting_rereads() as rereads:
            model.forward([handle])
        self.costs += costs
        if phase == "decode":
            self.rereads = rereads


class _Sized:
    """An op that has just run."""

    def __init__(self, ran: Pass, op: Op) -> None:
        self.ran, self.op = ran, op
        self.varying = [v for v in op.operands if not self.is_fixed(v) and not self.is_buffer(v)]

    def is_fixed(self, value: int) -> bool:
        return value in self.ran.evaluator.fixed

    def is_buffer(self, value: int) -> bool:
        return self.ran.types[value].is_buffer

    def shape(self, value: int) -> list[int]:
        held = self.ran.values.get(value)
        return list(map(int, self.ran.types[value].dims) if held is None else held.shape)

    def count(self, value: int) -> int:
        return math.prod(self.shape(value))

    def bits(self, value: int) -> int:
        return int(next(iter(re.findall(r"\d+", self.ran.types[value].dtype)), 8))

    def size(self, *values: int) -> int:
        return sum(self.count(v) * self.bits(v) // 8 for v in values if not self.is_buffer(v))

    @property
    def through(self) -> int:
        """The bytes that enter and leave it, weights and caches aside."""
        return self.size(*self.varying, *self.op.results)


_COSTS: dict[str, Callable[[_Sized], Work]] = {}  # by a pattern of the op's kind


def _cost(pattern: str) -> Callable[[Callable[[_Sized], Work]], Callable[[_Sized], Work]]:
    return lambda count: _COSTS.setdefault(pattern, count)


def _cost_of(ran: Pass, op: Op, phase: Phase) -> OpCost:
    """Call it after the op, while the pass still holds its operands and its results."""
    sized = _Sized(ran, op)
    lead = next(iter([*sized.varying, *op.operands, *op.results]), None)
    device = "cpu:0" if lead is None else ran.types[lead].device
    is_on_host = all(ran.types[value].device.startswith("cpu") for value in op.results)
    counts = (count for pattern, count in _COSTS.items() if re.fullmatch(pattern, op.kind))
    count = next(counts, _by_family) if op not in ran.evaluator.unknown else _uncounted
    is_packed = lead is not None and ran.types[lead].dtype == "uint8" and "matmul" in op.kind
    return OpCost(
        phase=phase,
        kind=op.kind,
        source=op.source,
        operands=list(op.operands),
        results=list(op.results),
        device=device,
        to_host=op.kind == "transfer" and is_on_host and not device.startswith("cpu"),
        bits=32 if lead is None else 4 if is_packed else sized.bits(lead),
        devices=len({ran.types[value].device for value in op.results} - {"cpu:0"}) or 1,
        shape=sized.shape(op.results[0]) if op.results else [],
        **count(sized),
    )


def _by_family(x: _Sized) -> Work:
    fixed = [x.size(value) for value in x.op.operands if x.is_fixed(value)]
    # Of a table, an op needs no more than it computes.
    tables = sum(min(size, x.size(*x.op.results)) for size in fixed)
    known = TABLE.get(x.op.kind)  # a weight whose shape is not static has no entry
    if _STREAMING.fullmatch(x.op.kind):
        return {"bytes": x.through + tables}
    if _RECURRENT.fullmatch(x.op.kind):
        pools = filter(x.is_buffer, x.op.operands)
        states = sum(math.prod(x.shape(pool)[1:]) * x.bits(pool) // 8 for pool in pools)
        return {"bytes": x.through + tables + 2 * states}
    if known is None or known.moves or known.compute.__module__ == elementwise.__name__:
        return {"bytes": 0 if x.op.blocks else tables}
    return _uncounted(x)


def _uncounted(x: _Sized) -> Work:
    return {"bytes": x.through, "is_counted": False}


def _product(x: _Sized, rows: int, flops: int, weight_bytes: int, written: int = 0) -> Work:
    moved = x.through + weight_bytes + written
    return {"flops": flops, "bytes": moved, "weight_bytes": weight_bytes, "rows": rows}


def _inputs(x: _Sized) -> tuple[int, int]:
    """Give the rows and the width of the first operand. A byte holds two 4-bit values."""
    *rows, width = x.shape(first := x.op.operands[0])
    return math.prod(rows), width * (2 if x.ran.types[first].dtype == "uint8" else 1)


def _weights(x: _Sized) -> int:
    """Count the bytes of the weights, and of their scales and biases."""
    return x.size(*(v for v in x.op.operands if x.is_fixed(v) and x.shape(v)))


@_cost("gather|gather_nd")
def _gather(x: _Sized) -> Work:
    return {"bytes": 2 * x.size(*x.op.results)}


@_cost("matmul")
def _matmul(x: _Sized) -> Work:
    flops = 2 * x.count(x.op.results[0]) * x.shape(x.op.operands[0])[-1]
    weights = list(filter(x.is_fixed, x.op.operands))
    rows = flops // (2 * x.count(weights[0])) if weights and flops else 0
    return _product(x, rows, flops, x.size(*weights))


@_cost("conv")
def _conv(x: _Sized) -> Work:
    kernel, rows = x.op.operands[1], math.prod(x.shape(x.op.results[0])[:-1])
    return _product(x, rows, 2 * rows * x.count(kernel), x.size(kernel) * x.is_fixed(kernel))


@_cost(r"mo\.(batched\.)?matmul[._].*scaled.*|vroom_.*_matmul|qmatmul_.*|mo\.moe\..*\.gemv\..*")
def _linear(x: _Sized) -> Work:
    """However its weight is packed, that has a row for each output."""
    rows, width = _inputs(x)
    return _product(x, rows, 2 * rows * width * x.shape(x.op.operands[1])[-2], _weights(x))


@_cost(r"mo\.((un)?fused_qkv|kv|k)_matmul\.ragged\.paged.*")
def _into_cache(x: _Sized) -> Work:
    rows, width = _inputs(x)
    outputs = sum(x.shape(v)[0] for v in x.op.operands[2 : 5 if "unfused" in x.op.kind else 3])
    cached = rows * outputs - sum(map(x.count, x.op.results))
    written = cached * x.bits(next(filter(x.is_buffer, x.op.operands))) // 8
    return _product(x, rows, 2 * rows * width * outputs, _weights(x), written)


@_cost(r"mo\.grouped\.matmul\..*|composite\.grouped_matmul_.*")
def _grouped(x: _Sized) -> Work:
    """Only the experts that have a row are read."""
    experts, outputs, _ = x.shape(x.op.operands[1])
    rows = x.ran.read(x.op.operands[2 if x.op.kind.endswith(".ragged") else 4]).diff().clamp(min=0)
    flops = 2 * int(rows.sum()) * _inputs(x)[1] * outputs
    return _product(x, 0, flops, _weights(x) * int((rows > 0).sum()) // experts)


def _attention(x: _Sized, queries: int, keys: int, each: int) -> tuple[Work, int]:
    """Count `each` for every query and every key that any of them sees. Also count those keys."""
    mask, size = x.op.attributes["mask_str"], x.op.attributes.get("local_window_size", keys)
    q, k = torch.arange(keys - queries, keys)[:, None], torch.arange(keys)
    seen = (k <= q) | ("causal" not in mask.split("_"))
    if "sliding" in mask or "chunked" in mask:
        seen &= q - k < size if "sliding" in mask else q // size == k // size
    used = int(seen.any(0).sum())
    flops = each * queries * used
    return {"flops": flops, "masked_flops": flops - each * int(seen.sum())}, used


def _over_cache(x: _Sized, each: int) -> tuple[Work, int]:
    at = next(at for at, value in enumerate(x.op.operands) if x.is_buffer(value))
    cache, _, lengths = x.op.operands[at : at + 3]
    queries = x.shape(x.op.operands[0])[0]
    work, keys = _attention(x, queries, queries + int(x.ran.read(lengths).sum()), each)
    _, sides, _, _, heads, width = x.shape(cache)
    return work | {"bytes": x.through + keys * sides * heads * width * x.bits(cache) // 8}, keys


@_cost(r"mo\.mha\.ragged\.paged(\.sink_weights)?")
def _paged_attention(x: _Sized) -> Work:
    return _over_cache(x, 4 * math.prod(x.shape(x.op.operands[0])[1:]))[0]


@_cost(r"mo\.mha\.(ragged\.)?no_cache")
def _whole_attention(x: _Sized) -> Work:
    q, k = x.op.operands[:2]
    queries, keys = x.shape(q)[-3], x.shape(k)[-3]
    return _attention(x, queries, keys, 4 * x.count(q) // queries)[0] | {"bytes": x.through}


@_cost(r"mo\.mla\.graph\.[a-z.]*paged(\.fp8)?")
def _latent_attention(x: _Sized) -> Work:
    """A prompt expands every key's latent. A step takes its query into the latent space."""
    kind, (q, new, _, _, gamma) = x.op.kind.split("."), x.op.operands[:5]
    (queries, heads, width), (rank,) = x.shape(q), x.shape(gamma)
    turned, values = x.shape(new)[-1] - rank, x.shape(x.op.results[0])[-1]
    is_step = "decode" in kind and ("prefill" not in kind or queries <= LONGEST_STEP)
    work, keys = _over_cache(x, 2 * heads * (2 * rank + turned if is_step else width + values))
    weights = heads * rank * (width - turned + values)
    work["flops"] += 2 * weights * (queries if is_step else keys)
    work["bytes"] += weights * (1 if "fp8" in kind else x.bits(q) // 8) * bool(queries)
    return work
