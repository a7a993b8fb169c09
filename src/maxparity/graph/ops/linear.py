"""Matrix products and convolutions."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.data import ValueType
from maxparity.graph.ops.table import op
from maxparity.records.graph import Evidence

ACCELERATOR = ContextVar[torch.device | None]("accelerator", default=None)  # for large products
LEAST_ROWS, LEAST_WEIGHT = 16, 1 << 20


@op("matmul", evidence="kernel")
def matmul(x: Tensor, y: Tensor) -> Tensor:
    if (device := ACCELERATOR.get()) and x.is_floating_point() and _is_large(x, y):
        return torch.matmul(x.to(device), y.to(device)).cpu()
    return torch.matmul(x, y)


def _is_large(x: Tensor, y: Tensor) -> bool:
    """The weight must travel, which only many rows repay."""
    return x.numel() >= LEAST_ROWS * x.shape[-1] and y.numel() >= LEAST_WEIGHT


def _conv_evidence(attributes: Mapping[str, Any], _: list[ValueType]) -> Evidence:
    is_plain = attributes["filter_layout"] == "RSCF" and set(attributes["dilations"]) == {"1"}
    return "kernel" if is_plain else "read"


@op("conv", evidence=_conv_evidence)
def conv(
    x: Tensor,
    kernel: Tensor,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    num_groups: int,
    input_layout: str,
    filter_layout: str,
) -> Tensor:
    """A filter's axes are F for output channels, C for input channels, and Q, R and S for space."""
    if input_layout != "NHWC":
        raise NotImplementedError(f"the input layout {input_layout}")
    kernel = kernel.permute(
        [filter_layout.index(axis) for axis in "FCQRS" if axis in filter_layout]
    )
    last_first = torch.tensor(paddings).view(-1, 2).flip(0).flatten().tolist()
    x = functional.pad(x.movedim(-1, 1), last_first)
    convolve = functional.conv2d if x.ndim == 4 else functional.conv3d
    return convolve(x, kernel, None, tuple(strides), 0, tuple(dilations), num_groups).movedim(1, -1)
