"""Mistakes in a norm, whether it is the site itself or inside an attention."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn

from maxparity.diagnose.catalogue.mistake import Apply, Mistake, Parameter, Suspect

_EPSILONS = ("variance_epsilon", "eps", "epsilon")


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    norms = _norms(suspect.module)
    if not norms:
        return
    first = norms[0]
    is_inner = first is not suspect.module
    where = " in its inner norms" if is_inner else ""
    if epsilon := _epsilon(first):
        rival = " A factor on a norm's input acts as another epsilon does." if is_inner else ""
        yield Mistake(
            "norm_epsilon",
            f"uses epsilon {{value}}{where}",
            f"{epsilon:g}",
            f"Normalise with epsilon {suspect.cite(epsilon, 'eps')}.{rival}",
            _each(_set_epsilon),
            Parameter("eps", epsilon, 1e-12, 1),
        )
    if getattr(first, "weight", None) is not None:
        # A reference may scale by the weight or by 1 + weight. A replay shows only the difference.
        for offset, does, fix in (
            (1, "1 more", "Take away that 1, which the norm or the adapter adds to the weight."),
            (-1, "1 less", "Add that 1 to the weight, in the norm or in the adapter."),
        ):
            does = f"adds {does} to the norm's weight than the reference does{where}"
            yield Mistake("norm_offset", does, "", fix, _each(partial(_reweigh, 1, offset)))
        yield Mistake(
            "norm_weight_unused",
            f"normalises without the weight{where}",
            "applies it",
            "Multiply the normalised values by the norm's weight.",
            _each(partial(_reweigh, 0, 1)),
        )
    if isinstance(first, nn.LayerNorm):
        does, instead = f"does not subtract the mean (RMSNorm){where}", "does (LayerNorm)"
        fix = "Subtract the mean over the last axis before normalising, as LayerNorm does."
        yield Mistake("norm_type", does, instead, fix, _each(_uncentre))
    else:
        does, instead = f"subtracts the mean (LayerNorm){where}", "does not (RMSNorm)"
        fix = "Normalise without subtracting the mean, as RMSNorm does."
        yield Mistake("norm_type", does, instead, fix, _each(_centre))
    size = suspect.attention.head_dim if suspect.attention else 0
    widths = [norm.weight.shape[-1] for norm in norms if getattr(norm, "weight", None) is not None]
    if is_inner and size and not any(width % size for width in widths):  # else it is a latent's
        per_head = getattr(first, "weight", None) is None or first.weight.shape[-1] == size
        axes = ("across all heads", "within each head")
        names = [name for name, part in suspect.module.named_modules() if part in norms]
        yield Mistake(
            "qk_norm",
            f"normalises queries and keys {axes[not per_head]}",
            axes[per_head],
            f"Take the norms' mean square {axes[per_head]}, where a head has {size} dimensions.",
            _each(partial(_other_axis, size)),
        )
        yield Mistake(
            "qk_norm",
            "does not normalise queries and keys",
            "does",
            f"Apply {' and '.join(names)}, {axes[per_head]}.",
            _each(lambda norm, _: setattr(norm, "forward", lambda x, *_, **__: x)),
        )


def _norms(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if "norm" in type(part).__name__.lower()]


def _epsilon(norm: Any) -> float | None:
    return next((getattr(norm, name) for name in _EPSILONS if hasattr(norm, name)), None)


def _set_epsilon(norm: Any, value: float) -> None:
    for name in _EPSILONS:
        if hasattr(norm, name):
            setattr(norm, name, value)


def _each(alter: Callable[[Any, float], object]) -> Apply:
    return lambda mutant, value: [alter(norm, value) for norm in _norms(mutant.module)]


def _reweigh(factor: int, offset: int, norm: Any, _: float) -> None:
    if getattr(norm, "weight", None) is not None:  # one of an attention's norms may have none
        norm.weight = nn.Parameter(norm.weight * factor + offset, requires_grad=False)


def _centre(norm: Any, _: float) -> None:
    def centre(_: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return args[0] - args[0].mean(-1, keepdim=True), *args[1:]  # a gated norm takes two

    norm.register_forward_pre_hook(centre)


def _uncentre(norm: Any, _: float) -> None:
    def forward(x: Tensor) -> Tensor:
        scaled = nn.functional.rms_norm(x, norm.normalized_shape, norm.weight, norm.eps)
        return scaled if norm.bias is None else scaled + norm.bias

    norm.forward = forward


def _other_axis(head_dim: int, norm: Any, _: float) -> None:
    """Rescale the norm's output as if its mean square had been taken over the other extent."""

    def rescale(_: Any, args: tuple[Tensor], output: Tensor) -> Tensor:
        x, epsilon = args[0], _epsilon(norm) or 0.0
        used = x.square().mean(-1, keepdim=True)
        if x.ndim == 4:
            # Heads are on axis 2 in memory, whether or not the module has transposed them.
            other = used.mean(1 if x.stride(1) < x.stride(2) else 2, keepdim=True)
        else:
            heads = x.reshape(*x.shape[:-1], -1, head_dim).square().mean(-1)
            other = heads.repeat_interleave(head_dim, dim=-1)
        return output * ((used + epsilon) / (other + epsilon)).sqrt()

    norm.register_forward_hook(rescale)
