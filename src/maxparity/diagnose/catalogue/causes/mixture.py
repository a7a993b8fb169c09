"""Mistakes in a mixture of experts."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from maxparity.diagnose.catalogue.causes.mlp import activations
from maxparity.diagnose.catalogue.mistake import Apply, Mistake, Mutant, Parameter, Suspect

Alter = Callable[[Mutant, float, Tensor, Tensor], tuple[Tensor, Tensor]]  # of the ids and weights


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    """These are replayed with the experts that the candidate chose."""
    if not suspect.experts:
        return
    module: Any = suspect.module
    # Some take only their tokens, already sorted and weighted.
    if len(inspect.signature(module.experts.forward).parameters) >= 3:
        yield from _weights(suspect)
        yield from _orders(suspect.experts)
    for name in ("shared_expert", "shared_experts", "shared_mlp"):
        if isinstance(getattr(module, name, None), nn.Module):
            drop = partial(_replace_output, name, torch.zeros_like)
            yield Mistake("shared_expert", "has no shared expert", "has", "Add it.", drop)
    if hasattr(module, "shared_expert_gate"):
        opened = partial(_replace_output, "shared_expert_gate", lambda x: torch.full_like(x, 1e4))
        fix = "Multiply it by sigmoid(shared_expert_gate(x))."
        yield Mistake("shared_expert", "does not gate the shared expert", "does", fix, opened)
    if callable(getattr(module.experts, "act_fn", None)):
        yield from activations(module, "experts.act_fn", " in its experts")


def choices(suspect: Suspect) -> Iterator[Mistake]:
    """A replay proves one of these by making the candidate's choice of experts the best."""
    module, own = suspect.module, getattr(suspect.config, "num_experts_per_tok", None)
    if suspect.chosen and suspect.chosen != own:
        does, fix = f"routes each token to {suspect.chosen} experts", f"Take the top {own}."
        yield Mistake(
            "router_top_k", does, f"to {own}", fix, lambda t, _: setattr(t, "any_k", True)
        )
    if hasattr(getattr(module, "gate", None), "e_score_correction_bias"):
        does = "chooses its experts without the correction bias"
        fix = "Add e_score_correction_bias to the scores before the top-k."
        yield Mistake("correction_bias", does, "adds it", fix, _drop_bias)
    if any((getattr(part, "n_group", None) or 1) > 1 for part in module.modules()):
        does, instead = "chooses among all experts", "only within the best groups"
        yield Mistake("router_groups", does, instead, "Apply n_group and topk_group.", _ungroup)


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
            "Stack the experts' weights by their numbers.",
            _routing(partial(_reordered, order)),
        )


def _weights(suspect: Suspect) -> Iterator[Mistake]:
    scale = getattr(suspect.config, "routed_scaling_factor", None) or 1
    does, fix = "renormalises the chosen experts' weights", "Follow norm_topk_prob in the config."
    if getattr(suspect.config, "norm_topk_prob", True):
        does = "does not renormalise the chosen experts' weights"
        yield Mistake("router_renormalisation", does, "does", fix, _unnormalise)
    else:
        normalise = _routing(lambda _, __, ids, w: (ids, w / w.sum(-1, keepdim=True) * scale))
        yield Mistake("router_renormalisation", does, "does not", fix, normalise)
    yield Mistake(
        "routed_scale",
        "scales the routed experts by {value}",
        f"by {scale:g}",
        "Apply routed_scaling_factor once, to the routed experts alone.",
        _routing(lambda _, value, ids, w: (ids, w * (value / scale))),
        Parameter("routed_scaling_factor", scale, 1e-2, 1e3),
    )
    if hasattr(getattr(suspect.module, "gate", None), "e_score_correction_bias"):
        yield Mistake(
            "correction_bias",
            "weighs its experts by scores that include the correction bias",
            "uses the bias only to choose them",
            "Gather the weights from the scores without the bias.",
            _routing(partial(_from_scores, scale, getattr(suspect.config, "norm_topk_prob", True))),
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


def _unnormalise(mutant: Mutant, value: float) -> None:
    holders = [part for part in mutant.module.modules() if hasattr(part, "norm_topk_prob")]
    for holder in holders:
        holder.norm_topk_prob = False
    if not holders:
        _routing(partial(_from_scores, 1, False))(mutant, value)


def _replace_output(name: str, make: Callable[[Tensor], Tensor], mutant: Mutant, _: float) -> None:
    getattr(mutant.module, name).register_forward_hook(lambda _, __, output: make(output))


def _drop_bias(mutant: Mutant, _: float) -> None:
    gate = mutant.module.gate
    gate.e_score_correction_bias = torch.zeros_like(gate.e_score_correction_bias)


def _ungroup(mutant: Mutant, _: float) -> None:
    for part in (part for part in mutant.module.modules() if hasattr(part, "n_group")):
        part.topk_group = part.n_group
