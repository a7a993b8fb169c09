"""Runs the reference at a chosen arithmetic, one block's weights at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from maxparity.records.base import Arithmetic

Precision = Arithmetic | Literal["float64"]

_MATMULS = {functional.linear, torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.bmm}


def higher(arithmetic: Arithmetic) -> Precision:
    """Name a precision whose own rounding is negligible beside `arithmetic`'s."""
    return "float64" if arithmetic == "float32" else "float32"


def dtype_of(precision: Precision) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, "float32" if precision == "tf32" else precision)
    return dtype


class _StayInFloat64(TorchFunctionMode):
    """transformers drops to float32 for norms, RoPE and softmax, which would hide their noise."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.float:
            return args[0].double()
        args = [torch.float64 if value is torch.float32 else value for value in args]
        kwargs = {k: torch.float64 if v is torch.float32 else v for k, v in (kwargs or {}).items()}
        return func(*args, **kwargs)


class _RoundToTf32(TorchFunctionMode):
    """Rounds the operands of each matmul to ten bits of mantissa."""

    depth = 0  # how many are active

    def __enter__(self) -> Any:
        _RoundToTf32.depth += 1
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *error: Any) -> None:
        _RoundToTf32.depth -= 1
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # An outer product is how transformers builds RoPE's angles, which MAX keeps in float32.
        if func in _MATMULS and args[0].shape[-1] > 1:
            args = [*map(_tf32, args[:2]), *args[2:]]
        elif func is torch.addmm:
            args = [args[0], *map(_tf32, args[1:])]
        return func(*args, **(kwargs or {}))


def is_narrow(value: Tensor) -> bool:
    """Say whether the run that made a value has less precision than float32."""
    return value.dtype.itemsize == 2 or _RoundToTf32.depth > 0


def _tf32(value: Tensor) -> Tensor:
    return ((value.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def operations(precision: Precision) -> AbstractContextManager[Any]:
    """Make operations on tensors of `dtype_of(precision)` round as `precision` does."""
    modes: dict[str, Any] = {"float64": _StayInFloat64, "tf32": _RoundToTf32}
    mode: AbstractContextManager[Any] = modes.get(precision, nullcontext)()
    return mode


@contextmanager
def cast(
    modules: Iterable[nn.Module], precision: Precision, device: torch.device
) -> Iterator[None]:
    """Cast the modules' own weights for the length of the block. The originals are kept."""
    dtype = dtype_of(precision)
    originals: dict[int, tuple[Tensor, Tensor]] = {}
    try:
        for module in modules:
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                if id(tensor) not in originals:
                    originals[id(tensor)] = tensor, tensor.data
                    # Buffers such as RoPE's frequencies stay float32 in a 16-bit model.
                    keep = not isinstance(tensor, nn.Parameter) and dtype.itemsize < 4
                    keep = keep or not tensor.is_floating_point()
                    tensor.data = tensor.data.to(device, tensor.dtype if keep else dtype)
        yield
    finally:
        for tensor, data in originals.values():
            tensor.data = data


@contextmanager
def computing(
    model: nn.Module,
    blocks: Iterable[nn.Module],
    precision: Precision,
    device: torch.device,
) -> Iterator[None]:
    """Run `model` at `precision` on `device`, casting each block only while it runs."""
    with ExitStack() as stack:
        current = stack.enter_context(ExitStack())
        inside: set[nn.Module] = set()

        def enter(block: nn.Module, _: Any) -> None:
            current.close()
            current.enter_context(cast(block.modules(), precision, device))

        for block in blocks:
            inside.update(block.modules())
            stack.callback(block.register_forward_pre_hook(enter).remove)
        stack.enter_context(cast(set(model.modules()) - inside, precision, device))
        stack.enter_context(operations(precision))
        yield
