"""Mistakes in the choice of experts. A replay proves one by making the candidate's choices best."""

from collections.abc import Iterator, Sequence

import torch

from maxparity.diagnose.mistake import Guess, Mistake, Trial
from maxparity.diagnose.module_replay import ModuleReplay
from maxparity.diagnose.proof import Claim, prove


def explain_routing(site: str, replay: ModuleReplay, audited: Sequence[Mistake]) -> list[Claim]:
    mistakes = [*audited, *_mistakes(replay)]
    passing = [m for m in mistakes if replay.judge_routing([Guess(m)]).passes]
    if not passing:
        return []
    found, *rivals = passing
    proof = prove(replay.judge_routing([]), replay.judge_routing([Guess(found)]), fitted=False)
    if rivals and not found.weights:
        proof = proof.doubted("another cause fits as well")
    texts = (found.cause, found.does, found.instead, found.fix)
    return [Claim(site, *texts, proof, rivals=[m.does for m in rivals], weights=found.weights)]


def _mistakes(replay: ModuleReplay) -> Iterator[Mistake]:
    module, chosen = replay.subject.module, replay.samples[0].experts
    own = getattr(replay.subject.config, "num_experts_per_tok", None)
    if chosen is not None and chosen.shape[1] != own:
        does, fix = f"routes each token to {chosen.shape[1]} experts", f"Take the top {own}."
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
