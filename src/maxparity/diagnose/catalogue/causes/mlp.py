"""Mistakes in an MLP."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from maxparity.diagnose.catalogue.mistake import Mistake, Mutant, Suspect

Activation = Callable[[Tensor], Tensor]

ACTIVATIONS: dict[str, Activation] = {
    "SiLU": functional.silu,
    "exact GELU": functional.gelu,
    "tanh GELU": partial(functional.gelu, approximate="tanh"),
    "quick GELU": lambda x: x * torch.sigmoid(1.702 * x),
    "ReLU": functional.relu,
    "squared ReLU": lambda x: functional.relu(x).square(),
    "Mish": functional.mish,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "no activation": lambda x: x,
}
GATINGS: dict[str, Callable[[Activation, Tensor, Tensor], Tensor]] = {
    "act(up) * gate": lambda act, gate, up: act(up) * gate,
    "act(gate) without up": lambda act, gate, _: act(gate),
    "act(up) without gate": lambda act, _, up: act(up),
    "act(gate) + up": lambda act, gate, up: act(gate) + up,
    "act(gate * up)": lambda act, gate, up: act(gate * up),
    "act(gate) * act(up)": lambda act, gate, up: act(gate) * act(up),
}
_HOLDERS = ("act_fn", "act", "activation_fn", "activation")


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    module = suspect.module
    holder = next((name for name in _HOLDERS if callable(getattr(module, name, None))), None)
    if holder is None:
        return
    yield from activations(module, holder)
    is_fused = hasattr(module, "gate_up_proj")
    is_gated = is_fused or hasattr(module, "gate_proj")
    parts = "the halves of gate_up_proj's output" if is_fused else "from gate_proj and up_proj"
    for formula, gating in GATINGS.items() if is_gated and hasattr(module, "down_proj") else ():
        yield Mistake(
            "gating",
            f"computes {formula}",
            "act(gate) * up",
            f"Compute act(gate) * up, where gate and up are {parts}, in that order.",
            partial(_gate, holder, gating),
        )


def activations(module: nn.Module, path: str, where: str = "") -> Iterator[Mistake]:
    """Put each other activation in the place of the one at that dotted path."""
    own = _name_of(attrgetter(path)(module))
    for name, activation in ACTIVATIONS.items():
        if name != own:
            apply = partial(_activate, path, activation)
            yield Mistake("activation", f"uses {name}{where}", own, f"Use {own}.", apply)


def _name_of(activation: Activation) -> str:
    x = torch.linspace(-4, 4, 33)
    known = (n for n, f in ACTIVATIONS.items() if torch.allclose(f(x), activation(x), atol=1e-5))
    return next(known, type(activation).__name__)


def _activate(path: str, activation: Activation, mutant: Mutant, _: float) -> None:
    parent, _dot, name = path.rpartition(".")
    owner = mutant.module.get_submodule(parent)
    delattr(owner, name)  # a module's slot takes only modules
    setattr(owner, name, activation)


def _gate(holder: str, gating: Any, mutant: Mutant, _: float) -> None:
    mlp = mutant.module

    def forward(x: Tensor) -> Any:
        fused = hasattr(mlp, "gate_up_proj")
        gate, up = mlp.gate_up_proj(x).chunk(2, -1) if fused else (mlp.gate_proj(x), mlp.up_proj(x))
        return mlp.down_proj(gating(getattr(mlp, holder), gate, up))

    mlp.forward = forward
