"""Layers that keep a state for each request: convolutions, Mamba and Mamba-2."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.numbers import Memory
from maxparity.graph.ops.norms import rms_norm
from maxparity.graph.ops.table import Limit, Round, Shapes, Use, op
from maxparity.records.evidence.kernels import RunLimit
from maxparity.records.remarks import Remark

ABSENT = torch.empty(0)  # an optional operand
CHECKPOINT_EVERY = 2048  # tokens


def convolve(x: Tensor, history: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Take [channels, tokens], and the columns before them. Also return the new history."""
    whole = torch.cat([history, x], -1)
    out = (whole.unfold(-1, weight.shape[-1], 1) * weight[:, None]).sum(-1)
    return out[..., -x.shape[-1] :], whole[..., -history.shape[-1] :]


def activated(x: Tensor, activation: str) -> Tensor:
    if activation not in ("silu", "none"):
        raise NotImplementedError(f"the activation {activation}")
    return functional.silu(x) if activation == "silu" else x


def _widths(*widths: int) -> Limit:
    """Of a convolution on a GPU. Its weight is the operand of two axes that comes after `x`."""

    def limit(use: Use) -> Remark | None:
        weight = next(at for at, kind in enumerate(use.operands) if at and len(kind.dims) == 2)
        if not use.architecture or use.size(weight, 1) in (0, *widths):
            return None
        return RunLimit.CONVOLUTION_WIDTH.of(width=use.size(weight, 1), widths=list(widths))

    return limit


def _states(operand: int, *sizes: int) -> Limit:
    """That operand's last axis is the state's."""

    def limit(use: Use) -> Remark | None:
        size = use.size(operand, -1)
        return None if size in (0, *sizes) else RunLimit.STATE_SIZE.of(size=size, sizes=list(sizes))

    return limit


def each_request(
    offsets: Tensor, pool: Memory, slots: Tensor, resumes: Tensor | None, saves: Tensor = ABSENT
) -> Iterator[tuple[slice, Tensor]]:
    """Yield each request's rows and state. What the caller leaves in that goes to the pool."""
    for request, (start, end) in enumerate(pairwise(offsets.tolist())):
        if end > start:
            state = pool[slot := int(slots.flatten()[request])].clone()
            if resumes is not None and not (len(resumes) and resumes[request]):
                state.zero_()
            yield slice(start, end), state
            if not len(saves) or saves[request]:
                pool[slot] = state


@op("causal_conv1d_varlen_fwd", evidence="gpu", limit=_widths(1, 2, 3, 4))
def convolve_requests(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    pool: Memory,
    *batch: Tensor,
    activation: str,
    channels_last: bool,
    use_residual: bool,
) -> Tensor:
    offsets, slots, resumes, saves = batch
    x = x if channels_last else x.T
    out = torch.full_like(x, torch.nan)
    for rows, history in each_request(offsets, pool, slots, resumes, saves):
        out.T[:, rows], history[:] = convolve(x[rows].T, history, weight)
    out = out + bias if len(bias) else out
    out = activated(out + x if use_residual else out, activation)
    return out if channels_last else out.T


@op("gated_delta_conv1d_fwd", evidence="gpu", limit=_widths(4))
def convolve_for_delta(
    x: Tensor, weight: Tensor, pool: Memory, slots: Tensor, offsets: Tensor, *, write_state: bool
) -> Tensor:
    out = torch.full_like(x, torch.nan)
    for rows, history in each_request(
        offsets, pool, slots, None, torch.full(slots.shape, write_state)
    ):
        out.T[:, rows], history[:] = convolve(x[rows].T, history, weight)
    return out


@op("mamba2_ssd_chunk_scan_varlen_fwd_inplace", evidence="gpu", limit=_states(3, 16, 64, 128, 256))
def scan_heads(
    x: Tensor,
    step: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    skip: Tensor,
    step_bias: Tensor,
    pool: Memory,
    *batch: Tensor,
    dt_softplus: bool,
) -> Tensor:
    """A head's state is [head width, state size]. Heads share `b` and `c` in groups."""
    offsets, resumes, slots, saves = batch
    step = step + step_bias if len(step_bias) else step
    step = functional.softplus(step) if dt_softplus else step
    b, c = (part.repeat_interleave(x.shape[1] // part.shape[1], 1) for part in (b, c))
    decay, added, out = (step * a).exp(), x * step[..., None], torch.full_like(x, torch.nan)
    for rows, kept in each_request(offsets, pool, slots, resumes, saves):
        state = kept
        for t in range(rows.start, rows.stop):
            state = state * decay[t, :, None, None] + added[t, :, :, None] * b[t, :, None]
            out[t] = (state @ c[t, :, :, None])[..., 0]
        kept[:] = state
    return out + x * skip[:, None] if len(skip) else out


@op("gated_group_rmsnorm", evidence="gpu")
def gated_norm(
    x: Tensor, gate: Tensor, weight: Tensor, epsilon: Tensor, *, group_size: int, declared: Round
) -> Tensor:
    groups = torch.unflatten(x * functional.silu(gate), 1, (-1, group_size))
    normed = groups * (groups.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return declared(normed.flatten(1)) * weight


@op("causal_conv1d", evidence="stock", limit=_widths(1, 2, 3, 4))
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


@op("selective_scan_fwd", evidence="stock", limit=_states(2, 8, 16))
@op("selective_scan_fwd_minimal", evidence="read", limit=_states(2, 8, 16))
def scan_prompt(*operands: Tensor, delta_softplus: bool, shapes: Shapes) -> list[Tensor]:
    x, step, a, b, c, skip, gate, step_bias = (*operands, ABSENT, ABSENT, ABSENT)[:8]
    if x.shape[-1] > CHECKPOINT_EVERY:
        raise NotImplementedError(f"a prompt of over {CHECKPOINT_EVERY} tokens")
    start = torch.zeros(len(x), *a.shape)
    out, state, decay = _scan(start, [x, step, a, b, c, skip, step_bias], delta_softplus)
    checkpoint = torch.stack([decay, state], -1).flatten(-2)[:, :, None]
    return [out, checkpoint, out * functional.silu(gate) if len(gate) else gate][: len(shapes)]


@op("selective_scan_update", evidence="stock", limit=_states(0, 8, 16))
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
