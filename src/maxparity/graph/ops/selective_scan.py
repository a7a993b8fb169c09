"""Mamba's kernels, which take and return their state. Tensors are [batch, channels, tokens].

An empty tensor stands for an operand that is left out.
"""

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.ops.norms import rms_norm
from maxparity.graph.ops.recurrent import activated, convolve
from maxparity.graph.ops.table import Round, Shapes, op

CHECKPOINT_EVERY = 2048  # tokens
_NONE = torch.empty(0)


@op("causal_conv1d", evidence="stock")
def convolve_prompt(x: Tensor, weight: Tensor, bias: Tensor, *, activation: str) -> Tensor:
    history = torch.zeros(*x.shape[:2], weight.shape[1] - 1)
    return convolve_step(x, history, weight, bias, activation=activation)[0]


@op("causal_conv1d_update", evidence="stock")
def convolve_step(
    x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, *, activation: str
) -> list[Tensor]:
    out, history = convolve(x, history, weight)
    return [activated(out + bias[:, None], activation), history]


def _scan(state: Tensor, operands: list[Tensor], softplus: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output before the gate, the last state, and the product of all decays."""
    x, step, a, b, c, skip, step_bias = operands
    step = step + step_bias[:, None] if len(step_bias) else step
    step = functional.softplus(step) if softplus else step
    b, c = (part.repeat_interleave(x.shape[1] // part.shape[1], 1) for part in (b, c))
    out = torch.empty_like(x)
    for t in range(x.shape[-1]):
        size = step[..., t, None]
        state = state * (size * a).exp() + size * x[..., t, None] * b[..., t]
        out[..., t] = (state * c[..., t]).sum(-1)
    out = out + x * skip[:, None] if len(skip) else out
    return out, state, (step.sum(-1, keepdim=True) * a).exp()


@op("selective_scan_fwd", evidence="stock")
@op("selective_scan_fwd_minimal", evidence="read")
def scan_prompt(*operands: Tensor, delta_softplus: bool, shapes: Shapes) -> list[Tensor]:
    x, step, a, b, c, skip, gate, step_bias = (*operands, _NONE, _NONE, _NONE)[:8]
    if x.shape[-1] > CHECKPOINT_EVERY:
        raise NotImplementedError(f"a prompt of over {CHECKPOINT_EVERY} tokens")
    start = torch.zeros(len(x), *a.shape)
    out, state, decay = _scan(start, [x, step, a, b, c, skip, step_bias], delta_softplus)
    checkpoint = torch.stack([decay, state], -1).flatten(-2)[:, :, None]
    return [out, checkpoint, out * functional.silu(gate) if len(gate) else gate][: len(shapes)]


@op("selective_scan_update", evidence="stock")
def scan_step(state: Tensor, *operands: Tensor, delta_softplus: bool) -> list[Tensor]:
    x, step, a, b, c, skip, gate, step_bias = operands
    x, step, b, c = (part[..., None] for part in (x, step, b, c))
    out, state, _ = _scan(state, [x, step, a, b, c, skip, step_bias], delta_softplus)
    return [state, out[..., 0] * functional.silu(gate) if len(gate) else out[..., 0]]


@op("rms_norm_fused_residual", evidence="stock")
def add_and_norm(*operands: Tensor, multiply_before_cast: bool, declared: Round) -> list[Tensor]:
    x, residual, weight, epsilon, offset, dropout, _seed = operands
    if dropout:
        raise NotImplementedError("dropout")
    total = declared(x + residual)
    normed = rms_norm(
        total,
        weight,
        epsilon=float(epsilon),
        weight_offset=float(offset),
        multiply_before_cast=multiply_before_cast,
        declared=declared,
    )
    return [normed, total]
