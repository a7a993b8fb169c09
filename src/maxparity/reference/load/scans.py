"""Spares a state-space layer the padding of a short sequence.

Its scan pads the tokens to a whole chunk, and costs the square of that. The padding comes after
every token, so no token's value depends on it.
"""

from typing import Any

from torch import nn

from maxparity.reference.load.hooks import hidden_of

_DECLARED = "_declared_chunk_size"


def spare_padding(model: nn.Module) -> None:
    for module in model.modules():
        if hasattr(module, "A_log") and type(getattr(module, "chunk_size", None)) is int:
            module.register_forward_pre_hook(_shorten, with_kwargs=True)
            module.register_forward_hook(_restore, always_call=True)


def _shorten(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
    hidden = hidden_of((args, kwargs))
    if hidden.is_cpu:  # a GPU's kernel takes only some sizes
        vars(module)[_DECLARED] = module.chunk_size
        module.chunk_size = min(module.chunk_size, hidden.shape[-2])


def _restore(module: Any, *_: Any) -> None:
    module.chunk_size = vars(module).pop(_DECLARED, module.chunk_size)
