"""Every op that MAX compiles for a CPU, as cases that go into a few graphs.

A case's parameters name its inputs. Sizes are symbols, so one compile serves every draw.
"""

import inspect
from functools import partial
from itertools import product

import numpy as np
from max.dtype import DType
from max.graph import BufferType, DeviceRef, Graph, TensorType, ops
from max.graph.quantization import QuantizationEncoding
from max.nn import kernels
from max.nn.attention.mask_config import MHAMaskVariant as Mask
from max.nn.kv_cache import MHAKVCacheParams, PagedCacheValues

from support.gguf_file import random_rows

CPU, F32, BF16, I64 = DeviceRef.CPU(), DType.float32, DType.bfloat16, DType.int64
HEADS, KV_HEADS, WIDTH, PAGES, POSITIONS = 4, 2, 32, 10, 384
KV = MHAKVCacheParams(F32, WIDTH, 2, [CPU], n_kv_heads=KV_HEADS)
CUBE = ["a", "b", "c"]
INPUTS = {
    "x": (F32, CUBE),
    "y": (F32, CUBE),
    "row": (F32, ["c"]),
    "odd": (F32, CUBE),  # with ties, halves, infinities and NaN
    "i": (DType.int32, CUBE),
    "j": (DType.int32, CUBE),  # never zero
    "at": (I64, ["n"]),  # inside every axis, negative too
    "order": (I64, CUBE),  # a permutation along the last axis
    "pairs": (I64, ["n", 2]),  # distinct places in the first two axes
    "updates": (F32, ["n", "c"]),
    "count": (I64, []),
    "wide": (F32, ["a", 48]),
    "gamma": (F32, [48]),
    "image": (F32, [2, "h", "w", 4]),
    "filter": (F32, [3, 2, 4, 6]),
    "state": (F32, CUBE),
    "q": (F32, ["tokens", HEADS, WIDTH]),
    "qkv": (F32, ["tokens", (HEADS + 2 * KV_HEADS) * WIDTH]),
    "padded": (F32, ["batch", "span", HEADS, WIDTH]),
    "valid": (DType.uint32, ["batch"]),
    "hidden": (F32, ["tokens", 48]),
    "weight": (F32, [(HEADS + 2 * KV_HEADS) * WIDTH, 48]),
    "table": (F32, [POSITIONS, WIDTH]),
    "positions": (DType.uint32, [1, "tokens"]),
    "offsets": (DType.uint32, ["bounds"]),
    "lengths": (DType.uint32, ["batch"]),
    "pages": (DType.uint32, ["batch", "columns"]),
    "longest_prompt": (DType.uint32, [1]),
    "longest": (DType.uint32, [1]),
    "stride": (I64, [1]),
    "launch": (I64, [4]),
    "layer": (DType.uint32, []),
    "cache": (F32, ["pool", 2, 2, 128, KV_HEADS, WIDTH]),
}
BUFFERS = ("state", "cache")  # each case gets its own


def draw(seed):
    """Return every input, in sizes that the seed decides."""
    rng = np.random.default_rng(seed)
    a, b, c = (int(size) for size in rng.integers(3, 12, 3))
    prompts = rng.choice([1, 1, 2, 7, 40, 130], rng.integers(1, 4))
    lengths = rng.choice([0, 0, 5, 127, 128, 200], len(prompts))
    sizes = {"a": a, "b": b, "c": c, "n": int(rng.integers(1, 4)), "pool": PAGES}
    sizes |= {"tokens": prompts.sum(), "h": b + 4, "w": c + 4}
    found = {
        name: rng.normal(size=[sizes.get(dim, dim) for dim in dims])
        for name, (dtype, dims) in INPUTS.items()
        if dtype == F32 and "span" not in dims
    }
    places = rng.permutation(a * b)[: sizes["n"]]
    found |= {
        "odd": rng.choice([-1.5, -0.5, 0, 0.5, 2.5, 1000, np.inf, -np.inf, np.nan], (a, b, c)),
        "i": rng.integers(-20, 20, (a, b, c)),
        "j": rng.choice([-7, -2, 1, 3, 5], (a, b, c)),
        "at": rng.integers(-3, 3, sizes["n"]),
        "order": rng.random((a, b, c)).argsort(),
        "pairs": np.stack([places // b, places % b], 1),
        "count": rng.integers(1, 4),
        "positions": rng.integers(0, POSITIONS, (1, prompts.sum())),
        "offsets": np.cumsum([0, *prompts]),
        "valid": prompts,
        "lengths": lengths,
        "pages": np.pad(
            rng.permutation(PAGES)[: 3 * len(prompts)].reshape(-1, 3), [(0, 0), (0, 21)]
        ),
        "longest_prompt": [prompts.max()],
        "longest": [(prompts + lengths).max()],
        "stride": [rng.choice([-1, 2 * 2 * 128 * KV_HEADS * WIDTH])],
        "launch": [len(prompts), prompts.max(), 1, (prompts + lengths).max()],
        "layer": rng.integers(2),
        "padded": rng.normal(size=(len(prompts), prompts.max(), HEADS, WIDTH)),
    }
    return {name: np.array(found[name], INPUTS[name][0].to_numpy()) for name in INPUTS}


def _scalar(value, dtype=I64):
    return ops.constant(value, dtype, CPU)


def _created(x, row):
    filled = ops.buffer_create(BufferType(F32, [3], CPU), init_value=1.5)
    written = ops.buffer_create(BufferType(F32, [3], CPU))
    ops.buffer_store(written, row[:3])
    return ops.buffer_load(filled) + ops.buffer_load(written)


def _stored(state, x):
    before = ops.buffer_load(state)
    ops.buffer_store(state, before + x)
    return ops.buffer_load(state)


def _families():
    cases = {}
    for name in [
        "abs",
        "ceil",
        "cos",
        "erf",
        "exp",
        "floor",
        "negate",
        "relu",
        "sigmoid",
        "silu",
        "sin",
        "tanh",
        "trunc",
    ]:
        cases[name] = lambda x, f=getattr(ops, name): f(3 * x)
    for name in ("log", "log1p", "sqrt", "rsqrt"):
        cases[name] = lambda x, f=getattr(ops, name): f(ops.abs(x) + 0.1)
    for name in ("is_nan", "is_inf", "round"):
        cases[name] = lambda odd, f=getattr(ops, name): f(odd)
    for how in ("none", "tanh", "quick"):
        cases[f"gelu {how}"] = lambda x, how=how: ops.gelu(3 * x, how)
    for name in [
        "add",
        "sub",
        "mul",
        "max",
        "min",
        "equal",
        "not_equal",
        "greater",
        "greater_equal",
    ]:
        cases[name] = lambda x, row, i, j, f=getattr(ops, name): (f(x, row), f(i, j))
    for name in ("logical_and", "logical_or", "logical_xor"):
        cases[name] = lambda x, y, f=getattr(ops, name): f(x > 0, ops.logical_not(y > 0))
    for name, axis in product(["sum", "prod", "mean", "max", "min", "argmax", "argmin"], (0, -1)):
        cases[f"{name} {axis}"] = lambda x, f=getattr(ops, name), axis=axis: f(x, axis=axis)
    for name in ("softmax", "logsoftmax"):
        cases[name] = lambda x, f=getattr(ops, name): (f(4 * x), f(x, axis=1))
    for axis, exclusive, reverse in [(0, False, False), (1, True, False), (-1, True, True)]:
        how = (axis, exclusive, reverse)
        cases[f"cumsum {how}"] = lambda x, how=how: ops.cumsum(x, *how)
    for name in ("add", "max", "min", "mul"):
        along, at = getattr(ops, f"scatter_{name}"), getattr(ops, f"scatter_nd_{name}")
        cases[f"scatter {name}"] = lambda x, y, order, f=along: f(x, y, order % 2, axis=2)
        cases[f"scatter_nd {name}"] = lambda x, updates, pairs, f=at: f(x, updates, pairs % 2)
    for mode in ("constant", "reflect", "edge"):
        cases[f"pad {mode}"] = lambda x, mode=mode: ops.pad(x, [0, 1, 2, 0, 1, 2], mode, 0.5)
    for how in [(None, 0, False), (1, 2, False), (0, None, True)]:
        cases[f"band_part {how}"] = lambda x, how=how: ops.band_part(x, *how)
    for how in [(1e-5, 0.0, False), (0.1, 1.0, True)]:
        cases[f"rms_norm {how}"] = lambda wide, gamma, how=how: ops.rms_norm(wide, gamma, *how)
    for stride, padding in [((1, 1), (0, 0, 0, 0)), ((2, 1), (1, 0, 2, 1))]:
        how = {"stride": stride, "padding": padding}
        cases[f"conv {how}"] = lambda image, filter, how=how: ops.conv2d(image, filter, **how)
    return cases


def _single():
    return {
        "acos": lambda x: ops.acos(x),
        "atanh": lambda x: ops.atanh(ops.tanh(x) * 0.9),
        "pow": lambda x, y: (ops.pow(ops.abs(x) + 0.1, y), ops.pow(x, 2.0)),
        "div": lambda x, y, i, j: (x / y, i / j, i // j),
        "mod": lambda x, i, j: (i % j, (5 * x) % j.cast(F32)),
        "select": lambda x, y, row: ops.where(x > 0, y, row),
        "cast": lambda x, i: ((9 * x).cast(DType.int32), i.cast(F32), i.cast(DType.bool)),
        "cast wraps": lambda i: ((i * 20).cast(DType.uint8).cast(I64), (i * 20).cast(DType.int8)),
        "unsigned": lambda offsets: (offsets - 1).cast(I64),
        "bfloat16": lambda x: x.cast(BF16),
        "float16": lambda x: (3e4 * x).cast(DType.float16),
        "float64": lambda x: ops.sqrt(ops.abs(x.cast(DType.float64))),
        "matmul": lambda x, y, row: (x @ y.transpose(1, 2), x @ row, x @ y[0].T),
        "reshape": lambda x: (x.reshape([-1, x.shape[2]]), x.flatten(1), x.permute([2, 0, 1])),
        "rebind": lambda x: x.rebind(["a", "b", "another"]),
        "broadcast": lambda x, row: ops.broadcast_to(row, x.shape),
        "concat": lambda x, y: (ops.concat([x, y, x], 1), ops.stack([x, y], -1)),
        "split": lambda wide: (*ops.split(wide, [8, 24, 16], 1), *ops.chunk(wide, 2, -1)),
        "tile": lambda x: ops.tile(x, [2, 1, 3]),
        "repeat_interleave": lambda x: ops.repeat_interleave(x, 3, axis=1),
        "slice": lambda x, wide: (x[1:, :-1, 2], x[-1], wide[:, 5:40:3], wide[:, -7:], x[:, ::2]),
        "slice by value": lambda x, count: ops.slice_tensor(x, [(slice(0, count), "taken"), ...]),
        "range": lambda x, count: (
            ops.range(count, 0, -1, out_dim="counted", dtype=I64, device=CPU),
            ops.range(0.5, 4.5, 0.25, dtype=F32, device=CPU),
            ops.range(0, x.shape[1], dtype=I64, device=CPU, out_dim=x.shape[1]),
            ops.range(1, count + 1, 2, dtype=I64, device=CPU, out_dim=x.shape[1]),
        ),
        "shape": lambda x: ops.shape_to_tensor(x.shape),
        "gather": lambda x, at: (ops.gather(x, at, 0), ops.gather(x, at, -1)),
        "gather_nd": lambda x, pairs, order: (
            ops.gather_nd(x, pairs),
            ops.gather_nd(x, ops.unsqueeze(order, -1), batch_dims=2),
        ),
        "scatter": lambda x, y, order: ops.scatter(x, y, order, axis=-1),
        "scatter_nd": lambda x, updates, pairs: ops.scatter_nd(x, updates, pairs),
        "top_k": lambda x, i: (*ops.top_k(x, 3), *ops.top_k(x, 2, 0), *ops.top_k(i.cast(F32), 3)),
        "bottom_k": lambda x: ops.bottom_k(x, 2),
        "argsort": lambda row: (ops.argsort(row), ops.argsort(row, ascending=False)),
        "nonzero": lambda i: ops.nonzero(i > 5, out_dim="found"),
        "layer_norm": lambda wide, gamma: ops.layer_norm(wide, gamma, gamma * 2, 0.01),
        "cond": lambda x, y, count: ops.cond(count > 1, [x.type], lambda: x + y, lambda: x * y),
        "while": lambda x, count: ops.while_loop(
            [_scalar(0), x], lambda n, _: n < count, lambda n, total: [n + 1, total * 0.5 + x]
        ),
        "create": _created,
        "store": _stored,
        "store slice": lambda state, x: ops.buffer_store_slice(state, x[0], [1]),
    }


def _cached():
    """`kv` stands for the cache with all that addresses it."""
    cases = {}
    # The CPU's kernel refuses a window that is narrower than its vectors, which hold up to 128.
    windows = {Mask.CAUSAL_MASK: -1, Mask.NULL_MASK: -1, Mask.CHUNKED_CAUSAL_MASK: 144}
    windows |= {Mask.SLIDING_WINDOW_CAUSAL_MASK: 135, Mask.SLIDING_WINDOW_NONCAUSAL_MASK: 131}
    for (mask, window), has_sinks in product(windows.items(), (False, True)):

        def attention(q, offsets, kv, layer, gamma, how=(mask, 0.2, window), sunk=has_sinks):
            sinks = 3 * gamma[:HEADS] if sunk else None
            return kernels.flash_attention_ragged(KV, q, offsets, kv, layer, *how, sinks)

        cases[f"attention {mask.name} {has_sinks}"] = attention
    cases["rope_split_store, wide table"] = lambda qkv, offsets, table, kv, layer: (
        kernels.rope_split_store_ragged(
            KV, qkv, offsets, ops.concat([table, -table], 1), kv, layer, HEADS, False
        )
    )
    for paired in (False, True):
        cases[f"rope_split_store {paired}"] = lambda qkv, offsets, table, kv, layer, p=paired: (
            kernels.rope_split_store_ragged(KV, qkv, offsets, table, kv, layer, HEADS, p)
        )
        cases[f"rope at {paired}"] = lambda q, table, positions, p=paired: (
            kernels.rope_ragged_with_position_ids(q, table, positions, interleaved=p)
        )
        for n in (WIDTH, WIDTH // 2):
            cases[f"qk_rope {paired} {n}"] = lambda q, offsets, table, kv, layer, p=paired, n=n: (
                kernels.fused_qk_ragged_rope(KV, q, offsets, kv, table[:, :n], layer, p)
            )
    for paired, n, first in [
        (False, 32, False),
        (True, 32, False),
        (True, 16, False),
        (True, 16, True),
    ]:
        how = {"interleaved": paired, "rope_first": first}
        cases[f"rope {n} {how}"] = lambda q, offsets, lengths, table, how=how, n=n: (
            kernels.rope_ragged(q, offsets, lengths, table[:, :n], **how)
        )
    for side in (0, 1):
        cases[f"store {side}"] = lambda q, offsets, kv, layer, side=side: (
            kernels.kv_cache_store_paged_ragged(
                kv, q[:, :KV_HEADS], offsets, layer, key_or_value=side
            )
        )
    norms = [(kernels.rms_norm_key_cache, n, n < 64) for n in (16, 32, 64)]
    for norm, n, by_head in [*norms, (kernels.rms_norm_value_cache, 32, True)]:

        def normalise(q, table, offsets, kv, layer, norm=norm, n=n, by_head=by_head):
            gamma, how = table[:2].flatten()[:n], {"rms_norm_cols": n, "per_head_norm": by_head}
            norm(KV, kv, gamma, 0.1, layer, q.shape[0], offsets, 1.0, **how)

        cases[f"{norm.__name__} {n}"] = normalise
    for has_bias in (False, True):

        def project(hidden, offsets, weight, kv, layer, has_bias=has_bias):
            bias = weight[:, 0] if has_bias else None
            return kernels.fused_qkv_ragged_matmul(
                KV, hidden, offsets, weight, kv, layer, HEADS, bias
            )

        cases[f"qkv_matmul {has_bias}"] = project
    return cases | {
        "kv_matmul": lambda hidden, offsets, weight, kv, layer: kernels.matmul_kv_cache_ragged(
            KV, hidden, offsets, weight[: 2 * KV_HEADS * WIDTH], kv, layer
        ),
        "k_matmul": lambda hidden, offsets, weight, kv, layer: kernels.matmul_k_cache_ragged(
            KV, hidden, offsets, weight[: KV_HEADS * WIDTH], kv, layer
        ),
    }


def _padded():
    def attention(padded, valid, kv, layer, how):
        return kernels.flash_attention_padded_kv_cache(KV, padded, kv, layer, valid, *how)

    def project(padded, valid, weight, kv, layer):
        return kernels.fused_qkv_padded_matmul(
            KV, padded.flatten(2)[:, :, :48], weight, kv, layer, valid, HEADS
        )

    cases = {"padded qkv_matmul": project}
    for how in [(Mask.CAUSAL_MASK, 0.2), (Mask.NULL_MASK, 0.3)]:
        cases[f"padded attention {how[0].name}"] = partial(attention, how=how)
    for side in (0, 1):
        cases[f"padded store {side}"] = lambda padded, valid, kv, layer, side=side: (
            kernels.kv_cache_store_paged_padded(
                kv, padded[:, :, :KV_HEADS], valid, layer, key_or_value=side
            )
        )
    return cases


def _packed():
    cases = {}
    for name in ("Q4_0", "Q4_K", "Q6_K"):

        def multiply(table, name=name):
            # With fewer rows than columns, MAX's dequantising of Q4_0 writes past its result.
            rows = random_rows(np.random.default_rng(0), name, 512, 512)
            encoding, weight = QuantizationEncoding[name], ops.constant(rows, DType.uint8, CPU)
            x = table.reshape([-1, 512])
            return ops.qmatmul(encoding, None, x, weight), ops.dequantize(encoding, weight)

        cases[name] = multiply
    return cases


# One graph of them all needs over 8 GB to compile.
GRAPHS = {"families": _families(), "single": _single(), "cached": _cached(), "packed": _packed()}
GRAPHS["packed"] |= _padded()
CASES = {label: case for cases in GRAPHS.values() for label, case in cases.items()}


def _parameters(case):
    found = inspect.signature(case).parameters.values()
    return [parameter.name for parameter in found if parameter.default is parameter.empty]


def build(cases):
    """Return the graph, each input's case (if it is a buffer) and name, and each output's case."""
    inputs = [(None, name) for name in INPUTS if name not in BUFFERS]
    for label, case in cases.items():
        names = ["cache" if name == "kv" else name for name in _parameters(case)]
        inputs += [(label, name) for name in names if name in BUFFERS]
    types = [(BufferType if label else TensorType)(*INPUTS[name], CPU) for label, name in inputs]
    outputs = []
    with Graph("kernels", input_types=types) as graph:
        given = dict(zip(inputs, graph.inputs, strict=True))
        for label, case in cases.items():
            own = {name: value for (owner, name), value in given.items() if owner in (None, label)}
            if "cache" in own:
                parts = ("cache", "lengths", "pages", "longest_prompt", "longest", "stride")
                launch = {"attention_dispatch_metadata": own["launch"]}
                own["kv"] = PagedCacheValues(*(own[name] for name in parts), **launch)
            results = case(*(own[name] for name in _parameters(case)))
            results = [] if results is None else results
            outputs += [
                (label, r) for r in (results if isinstance(results, list | tuple) else [results])
            ]
        graph.output(*(value for _, value in outputs))
    return graph, inputs, [label for label, _ in outputs]
