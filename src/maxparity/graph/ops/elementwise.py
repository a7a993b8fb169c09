"""Ops that take each element alone. Operands broadcast as in NumPy."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.ops.table import op

_UNARY: dict[str, Callable[..., Tensor]] = {
    "abs": torch.abs,
    "atanh": torch.atanh,
    "cast": lambda x: x,  # every result is rounded to its type
    "ceil": torch.ceil,
    "cos": torch.cos,
    "erf": torch.erf,
    "exp": torch.exp,
    "floor": torch.floor,
    "gelu": functional.gelu,
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "is_inf": torch.isinf,
    "is_nan": torch.isnan,
    "log": torch.log,
    "log1p": torch.log1p,
    "mo.acos": lambda x: torch.acos(x.clamp(-1, 1)),
    "negative": torch.neg,
    "not": torch.logical_not,
    "relu": torch.relu,
    "round": torch.round,
    "rsqrt": torch.rsqrt,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "sin": torch.sin,
    "sqrt": torch.sqrt,
    "tanh": torch.tanh,
    "trunc": torch.trunc,
}
_BINARY: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "and": torch.logical_and,
    "equal": torch.eq,
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "max": torch.maximum,
    "min": torch.minimum,
    "mod": torch.remainder,
    "mul": torch.mul,
    "not_equal": torch.ne,
    "or": torch.logical_or,
    "pow": torch.pow,
    "sub": torch.sub,
    "xor": torch.logical_xor,
}


def _define(kind: str, function: Callable[..., Tensor]) -> None:
    op(kind, evidence="kernel", by_rows=True, alone="fuses")(lambda *operands: function(*operands))


for _kind, _function in {**_UNARY, **_BINARY}.items():
    _define(_kind, _function)


@op("div", evidence="kernel", alone="fuses")
def divide(x: Tensor, y: Tensor) -> Tensor:
    is_float = x.is_floating_point() or y.is_floating_point()
    return torch.div(x, y, rounding_mode=None if is_float else "trunc")


@op("select", evidence="kernel", alone="fuses")
def select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(condition, x, y)
