"""A mixture's logits that are off pass only if near-ties of experts reproduce them."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.traced import settings_of
from maxparity.compare.measure.floor import ACCUMULATED_RULES
from maxparity.compare.measure.metrics import relative_error
from maxparity.compare.measure.sightings import SeenRow
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.reference.load.routing import routed
from maxparity.reference.replay.rerouting import reroute
from maxparity.reference.runner import ReferenceModel
from maxparity.serving.server.answers import TIE_MULTIPLE, AnswerJudge

IDS = np.random.default_rng(0).integers(3, 300, 400).tolist()


@pytest.fixture(scope="module", params=["qwen3_moe", "deepseek_v3"])
def mixture(request, tmp_path_factory):
    """The reference's own run in bfloat16 stands for a sound candidate."""
    plan = resolve(parse_config(settings_of(request.param, tmp_path_factory.mktemp("mixture"))))
    model = ReferenceModel(plan.reference)

    def logits(precision, choosings):
        with routed(model.structure.modules, choosings):
            return model.logits_at(IDS, list(range(len(IDS))), precision)

    choosings = model.structure.choosings()
    exact, rounded = logits("float32", {}), logits("bfloat16", choosings)
    noise = relative_error(logits("bfloat16", model.same_experts(IDS, "bfloat16")), exact)
    error = relative_error(rounded, exact)
    limit = ACCUMULATED_RULES["bfloat16"].limit(error, noise)
    return SimpleNamespace(
        ask=lambda seen, choices=None: reroute(model, "bfloat16", IDS, seen, choices or {}),
        choices={site: choosing.chosen for site, choosing in choosings.items()},
        off=np.flatnonzero(error > limit).tolist(),
        logits=logits,
        model=model,
        exact=exact,
        rounded=rounded,
        error=error,
        limit=limit,
    )


@pytest.mark.parametrize("is_seen", [True, False])
def test_flips_are_no_noise_and_each_is_reproduced(mixture, is_seen):
    assert mixture.limit.max() < 0.25 < mixture.error.max()
    seen = [SeenRow(at, mixture.rounded[at], mixture.limit[at]) for at in mixture.off]
    assert set(mixture.ask(seen, mixture.choices if is_seen else None)) == {"reproduced"}


def test_a_flipped_row_with_a_fault_on_top_is_not_reproduced(mixture):
    at = int(mixture.error.argmax())
    seen = SeenRow(at, 1.5 * mixture.rounded[at], mixture.limit[at])
    assert mixture.ask([seen], mixture.choices) != ["reproduced"]


def test_another_tokens_row_is_wrong(mixture):
    assert mixture.ask([SeenRow(50, mixture.rounded[49], mixture.limit[50])]) == ["wrong"]


def test_experts_that_are_no_near_tie_are_not_forced(mixture):
    others = {site: (chosen + 3) % 8 for site, chosen in mixture.choices.items()}
    row = mixture.logits("bfloat16", mixture.model.structure.choosings(others))[50]
    assert mixture.ask([SeenRow(50, row, mixture.limit[50])], others) == ["wrong"]


def test_a_servers_token_and_logprob_need_the_same_evidence(mixture):
    best = mixture.rounded.argmax(1)
    behind = mixture.exact.max(1) - mixture.exact[np.arange(len(IDS)), best]
    at = int(behind.argmax())
    row, slack = mixture.rounded[at], behind[at] / 3
    logprob = row.max() - np.logaddexp.reduce(row)
    probe = SimpleNamespace(name="p", ids=IDS, prompt_ids=IDS[: at + 1], continuation=IDS[at + 1 :])
    found = SimpleNamespace(cause="generated_tokens", step=0)

    def judged(token, logprobs):
        answer = SimpleNamespace(token_ids=[token], logprobs=logprobs)
        judge = AnswerJudge(probe, answer, [slack / TIE_MULTIPLE])
        return judge.with_other_experts(found, lambda *asked: mixture.ask(asked[-1]))

    assert judged(best[at], [logprob]) == "reproduced"
    assert judged(best[at], [logprob + 20 * slack]) != "reproduced"
    assert judged(row.argmin(), []) == "wrong"
