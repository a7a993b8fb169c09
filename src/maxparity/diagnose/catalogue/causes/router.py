"""Mistakes in the choice of experts. A replay proves one by making the candidate's choices best."""

from collections.abc import Iterator

import torch

from maxparity.diagnose.catalogue.mistake import Mistake, Subject, Trial


def mistakes(subject: Subject) -> Iterator[Mistake]:
    module, own = subject.module, getattr(subject.config, "num_experts_per_tok", None)
    if subject.chosen and subject.chosen != own:
        does, fix = f"routes each token to {subject.chosen} experts", f"Take the top {own}."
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


def _drop_bias(trial: Trial, _: float) -> None:
    gate = trial.module.gate
    gate.e_score_correction_bias = torch.zeros_like(gate.e_score_correction_bias)


def _ungroup(trial: Trial, _: float) -> None:
    for part in (part for part in trial.module.modules() if hasattr(part, "n_group")):
        part.topk_group = part.n_group
