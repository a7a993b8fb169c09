"""Mistakes in a mixture of experts."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from maxparity.diagnose.catalogue.causes.mlp import activations
from maxparity.diagnose.catalogue.mistake import Apply, Mistake, Mutant, Parameter, Quote, Suspect

Alter = Callable[[Mutant, float, Tensor, Tensor], tuple[Tensor, Tensor]]  # of the ids and weights
SELECTION_BIAS = (
    "Add {name} to the experts' scores only to choose the top k. It is no bias of the router's "
    "linear layer, and the chosen experts' weights come from the scores without it."
)


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    """These are replayed with the experts that the candidate chose."""
    if not suspect.experts:
        return
    module: Any = suspect.module
    # Some take only their tokens, already sorted and weighted.
    if len(inspect.signature(module.experts.forward).parameters) >= 3:
        yield from (replace(mistake, quote=Quote.ROUTER) for mistake in _weights(suspect))
        yield from _orders(suspect.experts)
    for name in ("shared_expert", "shared_experts", "shared_mlp"):
        if isinstance(getattr(module, name, None), nn.Module):
            drop = partial(_replace_output, name, torch.zeros_like)
            does, fix = "leaves out the shared expert", f"Add the output of {name} to the others'."
            yield Mistake("shared_expert", does, "adds it", fix, drop)
    if hasattr(module, "shared_expert_gate"):
        opened = partial(_replace_output, "shared_expert_gate", lambda x: torch.full_like(x, 1e4))
        fix = "Multiply the shared expert's output by sigmoid(shared_expert_gate(x))."
        yield Mistake("shared_expert", "does not gate the shared expert", "does", fix, opened)
    if callable(getattr(module.experts, "act_fn", None)):
        yield from activations(module, "experts.act_fn", " in its experts")


def choices(suspect: Suspect) -> Iterator[Mistake]:
    """A replay proves one of these by making the candidate's choice of experts the best."""
    own = _attribute(suspect.module, "top_k") or getattr(suspect.config, "num_experts_per_tok", 0)
    if own and suspect.chosen and suspect.chosen != own:
        does = f"routes each token to {suspect.chosen} experts"
        fix = f"Take the top {suspect.cite(own, 'per_tok|top_?k(?!_group)|moe_k')}."
        yield Mistake(
            "router_top_k", does, f"to {own}", fix, lambda t, _: setattr(t, "any_k", True)
        )
    for name in suspect.selection_biases:
        does = "chooses its experts without the correction bias"
        fix = SELECTION_BIAS.format(name=name)
        yield Mistake("correction_bias", does, "adds it", fix, partial(_drop_bias, name))
    groups, kept = (_attribute(suspect.module, name) for name in ("n_group", "topk_group"))
    if groups > 1:
        does, instead = "chooses among all experts", "only within the best groups"
        fix = (
            f"Choose only within the best {suspect.cite(kept, 'topk_group')} of the experts' "
            f"groups, of which there are {suspect.cite(groups, 'n_group')}."
        )
        yield Mistake("router_groups", does, instead, fix, _ungroup)


def _attribute(module: nn.Module, name: str) -> int:
    """Give the number that a mixture or one of its parts keeps under that name, or 0."""
    found = (getattr(part, name, None) for part in module.modules())
    return next((value for value in found if isinstance(value, int)), 0)


def _orders(count: int) -> Iterator[Mistake]:
    orders = {
        "one higher": [(n + 1) % count for n in range(count)],
        "one lower": [(n - 1) % count for n in range(count)],
        "in reverse": list(reversed(range(count))),
        "sorted as text (0, 1, 10, 11, 2)": sorted(range(count), key=str),
    }
    for how, order in orders.items():
        yield Mistake(
            "expert_order",
            f"takes its experts {how}",
            "by their numbers",
            "Give a token that is routed to expert n the checkpoint's expert n. Either the "
            "weights are stacked in another order, or the numbers are changed.",
            _routing(partial(_reordered, order)),
        )


def _weights(suspect: Suspect) -> Iterator[Mistake]:
    scale = getattr(suspect.config, "routed_scaling_factor", None) or 1
    normalises, biases = getattr(suspect.config, "norm_topk_prob", True), suspect.selection_biases
    keys = suspect.keys_with(bool(normalises), "norm_topk")
    because = f", as {keys} is {str(normalises).lower()} in the config" if keys else ""
    if normalises:
        does = "does not renormalise the chosen experts' weights"
        fix = f"Make each token's chosen weights add up to 1, before any scale{because}."
        yield Mistake("router_renormalisation", does, "does", fix, partial(_unnormalise, [*biases]))
    else:
        does = "renormalises the chosen experts' weights"
        fix = f"Take the chosen weights from the scores of all experts as they are{because}."
        normalise = _routing(lambda _, __, ids, w: (ids, w / w.sum(-1, keepdim=True) * scale))
        yield Mistake("router_renormalisation", does, "does not", fix, normalise)
    fix = "Look for a factor of {ratio} on the routed experts alone, or its inverse that they lack."
    if scale != 1:
        fix += f" The reference multiplies them once, by {suspect.cite(scale, 'routed_scal')}."
    yield Mistake(
        "routed_scale",
        "weighs the routed experts {ratio} times as much as the reference does",
        "",
        fix,
        _routing(lambda _, value, ids, w: (ids, w * (value / scale))),
        Parameter("routed_scaling_factor", scale, 1e-2, 1e3),
    )
    for name in biases:
        yield Mistake(
            "correction_bias",
            "weighs its experts by scores that include the correction bias",
            "uses the bias only to choose them",
            SELECTION_BIAS.format(name=name),
            _routing(partial(_from_scores, scale, normalises)),
        )


def _routing(alter: Alter) -> Apply:
    def apply(mutant: Mutant, value: float) -> object:
        return mutant.module.experts.register_forward_pre_hook(
            lambda _, args: (args[0], *alter(mutant, value, args[1], args[2]))
        )

    return apply


def _reordered(
    order: list[int], _: Mutant, __: float, ids: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    return torch.tensor(order).to(ids)[ids], weights


def _from_scores(
    scale: float, normalise: bool, mutant: Mutant, _: float, ids: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    assert mutant.choosing is not None
    assert mutant.choosing.scores is not None
    scores = mutant.choosing.scores.gather(1, ids).to(weights)
    return ids, scale * (scores / scores.sum(-1, keepdim=True) if normalise else scores)


def _unnormalise(biases: list[str], mutant: Mutant, value: float) -> None:
    holders = [part for part in mutant.module.modules() if hasattr(part, "norm_topk_prob")]
    for holder in holders:
        holder.norm_topk_prob = False
    if not holders:
        _routing(partial(_bare_scores, biases))(mutant, value)


def _bare_scores(
    biases: list[str], mutant: Mutant, value: float, ids: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Undo a renormalisation that no flag turns off. Change nothing if there is none."""
    sums = weights.float().sum(-1)
    if not torch.allclose(sums, torch.ones_like(sums), rtol=0.02):
        return ids, weights
    _, scores = _from_scores(1, False, mutant, value, ids, weights)
    for name in biases:
        scores = scores - attrgetter(name)(mutant.module).flatten().to(scores)[ids]
    return ids, scores


def _replace_output(name: str, make: Callable[[Tensor], Tensor], mutant: Mutant, _: float) -> None:
    getattr(mutant.module, name).register_forward_hook(lambda _, __, output: make(output))


def _drop_bias(name: str, mutant: Mutant, _: float) -> None:
    mutant.set_weight(name, torch.zeros_like(attrgetter(name)(mutant.module)))


def _ungroup(mutant: Mutant, _: float) -> None:
    for part in (part for part in mutant.module.modules() if hasattr(part, "n_group")):
        part.topk_group = part.n_group
