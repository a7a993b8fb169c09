"""Experts that are spread over devices. Dispatch sends each token to the devices of its experts,
and combine brings the results back.

A send and its wait are two ops, so what is under way lies in the pass's `mail`. A received row's
origin is its token, and `device * top_k + choice`, or -1 for the row of a fused shared expert.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.numbers import Memory
from maxparity.graph.ops.float4 import first_tiles, packed_groups
from maxparity.graph.ops.float8 import quantised, with_padding
from maxparity.graph.ops.table import Mail, RunError, Shapes, op
from maxparity.records.graph import Evidence

# These size the buffers, or repeat what the types say.
_NEUTRAL = (
    *("hidden_size", "top_k", "n_experts", "max_token_per_rank", "n_gpus_per_node"),
    *("dispatch_dtype", "dispatch_scale_dtype", "dispatch_fmt_str", "combine_dtype"),
    *("dispatch_scale_granularity", "num_input_tokens", "allreduce_world_size", "n_nodes"),
)


class _Sent(NamedTuple):
    tokens: Tensor
    choices: Tensor
    factor: Tensor | None = None  # for NVFP4


def _parallel(*kinds: str, evidence: Evidence = "stock") -> Callable[..., Any]:
    return op(*kinds, evidence=evidence, by_rows=True, neutral=_NEUTRAL, alone="compiles")


@_parallel("ep.init")
def init(*_counters: Memory, device: int, shapes: Shapes) -> list[Tensor]:
    """Return addresses that nothing reads, and the device's rank."""
    return [torch.ones(shapes[0]), torch.tensor([device])]


def _received(
    sent: dict[int, _Sent],
    device: int,
    shapes: Shapes,
    dtypes: tuple[str, ...],
    is_fused: bool,
    sharers: int = 1,
) -> list[Tensor]:
    """`sharers` devices hold the same tokens, and each runs the shared expert on a part."""
    groups, rows, origins = shapes[-2][0], [], []
    first, top_k = device * (groups - is_fused), sent[device].choices.shape[1]
    if is_fused:
        own = torch.arange(len(sent[device].tokens))[device % sharers :: sharers]
        rows.append(sent[device].tokens[own])
        origins.append(torch.stack([own, torch.full_like(own, -1)], 1))
    for expert in range(first, first + groups - is_fused):
        places = {sender: (s.choices == expert).nonzero() for sender, s in sent.items()}
        rows.append(torch.cat([sent[sender].tokens[at[:, 0]] for sender, at in places.items()]))
        origins += [at + torch.tensor([0, sender * top_k]) for sender, at in places.items()]
    x, starts = (
        torch.cat(rows),
        functional.pad(torch.tensor(list(map(len, rows))).cumsum(0), (1, 0)),
    )
    if len(x) > shapes[0][0]:
        raise RunError(f"{len(x)} rows arrive, and the buffer holds {shapes[0][0]}.")
    rest = [torch.arange(groups), torch.cat(origins)]
    if len(shapes) == 4:
        return [x, starts, *rest]
    if len(shapes) == 5 and len(shapes[1]) == 2 and dtypes[1] == "float32":
        values, scales = quantised(x, x.shape[1] // shapes[1][0], torch.inf, dtypes)
        return [values, with_padding(scales, shapes[1]), starts, *rest]
    if (factor := sent[device].factor) is None or dtypes[0] != "uint8":
        raise NotImplementedError(f"tokens as {dtypes[0]} with scales as {dtypes[1]}")
    shifts = first_tiles(starts)
    return [*packed_groups(x, starts, shifts, factor[:1].expand(groups)), starts, shifts, *rest]


def _combined(returned: list[tuple[Tensor, Tensor]], device: int, weights: Tensor) -> Tensor:
    """Sum the rows that came from this device's tokens. Its own shared rows come first."""
    out, top_k = torch.zeros(len(weights), returned[0][0].shape[1]), weights.shape[1]
    for at, (rows, origins) in enumerate(returned):
        token, choice = origins[:, 0], origins[:, 1] - device * top_k
        is_own, is_shared = (choice >= 0) & (choice < top_k), (origins[:, 1] < 0) & (at == 0)
        rows = rows[: len(origins)]
        out.index_add_(
            0, token[is_own], rows[is_own] * weights[token[is_own], choice[is_own], None]
        )
        out.index_add_(0, token[is_shared], rows[is_shared])
    return out


@_parallel("ep.dispatch_async")
@_parallel("ep.dispatch_async.block.scaled.nv", evidence="read")
def send(_counter: Memory, x: Tensor, ids: Tensor, *rest: Tensor, device: int, mail: Mail) -> None:
    mail["sent"][device] = _Sent(x, ids, *rest[3:])


@_parallel("ep.dispatch_wait", "ep.dispatch_wait.fp8")
@_parallel("ep.dispatch_wait.block.scaled.nv", evidence="read")
def receive(
    *_buffers: Any, device: int, mail: Mail, shapes: Shapes, dtypes: tuple[str, ...]
) -> list[Tensor]:
    return _received(mail["sent"], device, shapes, dtypes, is_fused=False)


@_parallel("ep.combine_async")
def send_back(
    _counter: Memory, rows: Tensor, origins: Tensor, *_buffers: Tensor, device: int, mail: Mail
) -> None:
    mail["returned"][device] = rows, origins


@_parallel("ep.combine_wait")
def receive_back(*operands: Any, device: int, mail: Mail) -> Tensor:
    return _combined(list(mail["returned"].values()), device, operands[-1])


@_parallel("ep.dispatch")
@_parallel("ep.dispatch.fp8", "ep.dispatch.block.scaled.nv", evidence="read")
def keep_own(
    *operands: Any,
    fused_shared_expert: bool,
    skip_a2a: bool,
    allreduce_world_size: int,
    device: int,
    shapes: Shapes,
    dtypes: tuple[str, ...],
) -> list[Tensor]:
    """Every device holds all tokens, and takes those that its experts are chosen for."""
    if not skip_a2a:
        raise NotImplementedError("one device's part of an exchange")
    sent = _Sent(*operands[1:3], *operands[6:])
    return _received(
        {device: sent}, device, shapes, dtypes, fused_shared_expert, allreduce_world_size
    )


@_parallel("ep.combine.skip_a2a")
def sum_own(*operands: Any, fused_shared_expert: bool, skip_a2a: bool, device: int) -> Tensor:
    return _combined([operands[1:3]], device, operands[6])


@_parallel(
    "distributed.ep.dispatch",
    "distributed.ep.dispatch.fp8",
    "distributed.ep.dispatch.block.scaled.nv",
)
def dispatch(
    *operands: Any, fused_shared_expert: bool, shapes: Shapes, dtypes: tuple[str, ...]
) -> list[Tensor]:
    """Operands and results come by kind, each with one for every device."""
    count = sum(isinstance(operand, Memory) for operand in operands)
    own = [operands[device:-count:count] for device in range(count)]
    sent = {device: _Sent(*given[:2], *given[5:]) for device, given in enumerate(own)}
    found = [
        _received(sent, device, shapes[device::count], dtypes[device::count], fused_shared_expert)
        for device in range(count)
    ]
    return [result for kind in zip(*found, strict=True) for result in kind]


@_parallel("distributed.ep.combine")
def combine(*operands: Any, fused_shared_expert: bool, shapes: Shapes) -> list[Tensor]:
    count = len(shapes)
    returned = list(zip(operands[:count], operands[count : 2 * count], strict=True))
    return [
        _combined(returned[device:] + returned[:device], device, weights)
        for device, weights in enumerate(operands[5 * count : 6 * count])
    ]
