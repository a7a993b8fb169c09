"""Sees, and can replace, the hidden state that enters and leaves each module."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from maxparity.store.dumps.tensors import Array

# Takes a tap and its [tokens, width] rows. Returns rows to use in their place, or None.
Visitor = Callable[[str, Tensor], Tensor | None]
Call = tuple[Any, dict[str, Any]]  # args and kwargs


class EndPass(Exception):
    """A visitor raises it once the rest of the forward pass is of no interest."""


def hidden_of(call: Call) -> Tensor:
    args, kwargs = call
    given = (*args, kwargs.get("hidden_states"), *kwargs.values())
    return next(value for value in given if isinstance(value, Tensor))


def with_hidden(call: Call, hidden: Tensor) -> Call:
    (args, kwargs), own = call, hidden_of(call)
    named = {name: hidden if value is own else value for name, value in kwargs.items()}
    return tuple(hidden if value is own else value for value in args), named


@contextmanager
def visiting(modules: Mapping[str, nn.Module], tokens: int, visit: Visitor) -> Iterator[None]:
    """Call `visit` at every tap, during one forward pass over `tokens` tokens."""
    calls: Counter[str] = Counter()

    def swap(name: str, end: str, values: list[Any]) -> None:
        for index, value in enumerate(values):
            if isinstance(value, Tensor) and _is_per_token(value, tokens):
                tap = f"{name}:{end}" if calls[name] == 1 else f"{name}#{calls[name]}:{end}"
                rows = visit(tap, value.reshape(tokens, -1))
                if rows is not None:
                    values[index] = rows.reshape(value.shape)
                return

    def before(name: str, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        calls[name] += 1
        keys = sorted(kwargs, key=lambda key: key != "hidden_states")
        values = [*args, *(kwargs[key] for key in keys)]
        swap(name, "in", values)
        return tuple(values[: len(args)]), dict(zip(keys, values[len(args) :], strict=True))

    def after(name: str, _: nn.Module, __: Any, output: Any) -> Any:
        is_tuple = type(output) is tuple
        values = list(output) if is_tuple else [output]
        swap(name, "out", values)
        return tuple(values) if is_tuple else values[0]

    with ExitStack() as stack:
        for name, module in modules.items():
            pre = module.register_forward_pre_hook(partial(before, name), with_kwargs=True)
            stack.callback(pre.remove)
            stack.callback(module.register_forward_hook(partial(after, name)).remove)
        yield


@contextmanager
def while_running(
    modules: Mapping[str, nn.Module], contexts: Mapping[str, AbstractContextManager[Any]]
) -> Iterator[None]:
    """Enter each context for as long as the module of that name runs."""

    def enter(context: AbstractContextManager[Any], *_: Any) -> None:
        context.__enter__()

    def leave(context: AbstractContextManager[Any], *_: Any) -> None:
        context.__exit__(None, None, None)

    with ExitStack() as stack:
        for name, context in contexts.items():
            before = modules[name].register_forward_pre_hook(partial(enter, context))
            after = modules[name].register_forward_hook(partial(leave, context), always_call=True)
            stack.callback(before.remove)
            stack.callback(after.remove)
        yield


def _is_per_token(value: Tensor, tokens: int) -> bool:
    return value.shape[:2] == (1, tokens) or (value.ndim == 2 and len(value) == tokens)


def to_numpy(rows: Tensor) -> Array:
    """Copy to the host, widening 16-bit floats. A copy, since models add in place."""
    narrow = rows.dtype in (torch.bfloat16, torch.float16)
    copy = rows.detach().to("cpu", torch.float32 if narrow else rows.dtype, copy=True)
    array: Array = copy.numpy()
    return array
