"""MAX's Mamba with graph ops in place of its custom kernels, which the wheels fail to import.

Its modules, its two graphs, its state cache and its batching stay MAX's own. The scan is
a loop over tokens, so it suits tiny checkpoints only.
"""

from dataclasses import replace

from max.dtype import DType
from max.experimental.tensor import Tensor
from max.graph import TensorValue, ops
from max.pipelines.architectures.mamba import mamba_module, model
from max.pipelines.architectures.mamba.arch import mamba_arch


def kernel(function):
    """Install `function`, written on graph values, under its own name."""

    def plain(value):
        return TensorValue(value) if isinstance(value, Tensor) else value

    def call(*args, **kwargs):
        out = function(*map(plain, args), **{k: plain(v) for k, v in kwargs.items()})
        if isinstance(out, tuple):
            return tuple(map(Tensor.from_graph_value, out))
        return Tensor.from_graph_value(out)

    setattr(mamba_module, function.__name__, call)


def column(x):
    return ops.unsqueeze(x, -1)


def softplus(x):
    return ops.log1p(ops.exp(x))


@kernel
def causal_conv1d(x, weight, bias, **_):
    rows, width = x[0].T, int(weight.shape[1])  # [tokens, channels]
    tokens = rows.shape[0]
    padded = ops.pad(rows, [width - 1, 0, 0, 0])
    at = ops.range(0, tokens, 1, tokens, dtype=DType.int64, device=x.device)
    mixed = sum(ops.gather(padded, at + tap, axis=0) * weight[:, tap] for tap in range(width))
    return ops.unsqueeze(ops.silu(mixed + bias).T, 0)


@kernel
def causal_conv1d_update(x, state, weight, bias, **_):
    state = ops.concat([state[:, :, 1:], x], axis=-1)
    return ops.silu(ops.sum(state * weight, axis=-1) + column(bias)), state


@kernel
def selective_scan_fwd(u, delta, delta_bias, z, **named):
    a, d = named["A"], named["D"]
    b, c = named["B"][0, 0].T, named["C"][0, 0].T  # [tokens, state]
    x, step = u[0].T, softplus(delta[0].T + delta_bias)  # [tokens, channels]
    tokens = x.shape[0]
    at = ops.range(0, tokens, 1, tokens, dtype=DType.int64, device=x.device)

    def advance(t, state, y):
        pick = ops.unsqueeze(ops.cast(ops.equal(at, t), x.dtype), 0)  # a gather fails to compile
        x_t, step_t, b_t, c_t = (pick @ rows for rows in (x, step, b, c))
        state = state * ops.exp(step_t.T * a) + (step_t * x_t).T @ b_t
        return t + 1, state, y + (state @ c_t.T) @ pick

    first, count = ops.constant(0, DType.int64, x.device), TensorValue(tokens)
    _, state, y = ops.while_loop((first, a * 0, u[0] * column(d)), lambda t, *_: t < count, advance)
    return ops.unsqueeze(y, 0) * ops.silu(z), ops.unsqueeze(state, 0)


@kernel
def selective_scan_update(state, x, dt, dt_bias, z, **named):
    step = softplus(dt + dt_bias)
    state = state * ops.exp(column(step) * named["A"]) + column(step * x) * named["B"]
    y = ops.sum(state * named["C"], axis=-1)[:, :, 0] + x * named["D"]
    return state, y * ops.silu(z)


@kernel
def rms_norm_fused_residual(x, residual, weight, eps, **_):
    total = x + residual
    return total * ops.rsqrt(ops.mean(total * total) + eps) * weight, total


class Model(model.MambaModel):
    """A server's worker imports its model's module, and so installs the ops above."""


model._get_state_space_paths = tuple
ARCHITECTURES = [replace(mamba_arch, pipeline_model=Model)]
