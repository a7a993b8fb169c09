"""The checks of sampling and of echo, on a sampler that is made of transformers' own parts."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from maxparity.records.evidence.server import Server
from maxparity.records.serving import Exchange
from maxparity.report.words.remarks import sentence
from maxparity.serving.server.distributions import Distribution, ProbeLogits, Sampler
from maxparity.serving.server.echo import check_echo
from maxparity.serving.server.sampling import SamplingCheck
from maxparity.serving.server.tokenizer import check_settings
from maxparity.verdict.serving_checks import reached_by_serving

TABLE = 2 * np.random.default_rng(0).standard_normal((64, 64))  # the logits after each token
TABLE[np.arange(64), np.arange(64)] += 2


def probe(prompt, start=0):
    ids = list(prompt)
    for _ in range(8):
        ids.append(int(TABLE[ids[-1]].argmax()))
    logits = TABLE[ids[start:-1]]
    return ProbeLogits("own", ids, len(prompt), start, logits, np.full(len(logits), 2e-3))


ROWS = [probe([3, 9, 27, 17, 51]), probe([40, 8, 1, 5, 60, 33]), probe(range(2, 40), start=30)]


def chances(ids, generated, sampler):
    ids, scores = torch.tensor([ids]), torch.tensor(TABLE[ids[-1]])[None]
    scores = RepetitionPenaltyLogitsProcessor(float(sampler.repetition_penalty))(ids, scores)
    for token in set(generated):
        scores[0, token] -= sampler.presence_penalty
        scores[0, token] -= sampler.frequency_penalty * generated.count(token)
    scores = scores / (sampler.temperature or 1e-6)
    scores = TopKLogitsWarper(sampler.top_k % 65)(ids, scores)
    scores = MinPLogitsWarper(sampler.min_p)(ids, TopPLogitsWarper(sampler.top_p)(ids, scores))
    return scores.softmax(1)[0].numpy()


def server(change=lambda asked: {}, defaults=None):
    def complete(ids, asked):
        asked = (defaults or {}) | asked
        asked |= change(asked)
        sampler = Sampler(**{k: v for k, v in asked.items() if hasattr(Sampler, k)})
        generator, tokens = np.random.default_rng(asked["seed"]), []
        for _ in range(asked["max_tokens"]):
            tokens.append(int(generator.choice(64, p=chances(ids + tokens, tokens, sampler))))
        return Exchange(probe="", route="", token_ids=tokens)

    return complete


@pytest.mark.parametrize("offset", [0, 5000, 10000])
def test_a_right_sampler_passes(offset):
    served = SamplingCheck(server(lambda a: {"seed": a["seed"] + offset}), ROWS, set()).run({})
    assert ([s.state for s in served.subchecks], served.notes) == (["passed"], [])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: {"temperature": a["temperature"] and 1}, "With temperature="),
        (lambda a: {"temperature": 0}, "should make"),
        (lambda a: {"top_k": a["top_k"] + (a["top_k"] > 0)}, "top_k=3"),
        (lambda a: {"top_p": 1}, "top_p=0.4"),
        (lambda a: {"min_p": 0}, "min_p="),
        (lambda a: {"repetition_penalty": 1}, "repetition_penalty="),
        (lambda a: {"presence_penalty": 0}, "presence_penalty="),
        (lambda a: {"frequency_penalty": -a["frequency_penalty"]}, "frequency_penalty="),
    ],
)
def test_a_wrong_setting_is_named(change, words):
    (found,) = SamplingCheck(server(change), ROWS, set()).run({}).faults
    assert (found.cause, words in sentence(found.seen)) == ("sampling", True)


def test_a_seed_that_does_not_repeat_is_named():
    seeds = iter(range(10**6))
    (found,) = SamplingCheck(server(lambda _: {"seed": next(seeds)}), ROWS, set()).run({}).faults
    assert sentence(found.seen).startswith("With seed=7")


@pytest.mark.parametrize(
    ("min_p", "states"),
    [(lambda _: 0, ["passed", "not_applicable"]), (lambda p: p and 1, ["failed"])],
)
def test_a_setting_that_max_ignores_is_excused_only_if_it_has_no_effect(min_p, states):
    complete = server(lambda a: {"min_p": min_p(a["min_p"])})
    served = SamplingCheck(complete, ROWS, {"min_p", "penalties"}).run({})
    assert [subcheck.state for subcheck in served.subchecks] == states


def failing(status, when):
    def complete(ids, asked):
        if when(asked):
            return Exchange(probe="", route="", error=f"HTTP {status}", status=status)
        return server()(ids, asked)

    return complete


@pytest.mark.parametrize(
    ("status", "when"),
    [
        (500, lambda asked: True),
        (400, lambda asked: asked.get("temperature") != 0),
        (500, lambda asked: asked["max_tokens"] == 8 and asked["temperature"]),
        (500, lambda asked: asked.get("presence_penalty")),
        (500, lambda asked: "temperature" not in asked),
    ],
    ids=["always", "sampled", "seeded", "penalised", "defaults"],
)
def test_an_error_is_a_fault_whichever_request_meets_it(status, when):
    served = SamplingCheck(failing(status, when), ROWS, {"min_p", "penalties"}).run({"top_k": 5})
    assert [(found.cause, found.repeats) for found in served.faults] == [("request_failed", True)]


def test_a_server_that_refuses_ids_leaves_its_sampler_unreached():
    served = SamplingCheck(failing(400, lambda _: True), ROWS, set()).run({})
    assert served.faults == []
    assert [(row.aspect, row.state) for row in reached_by_serving(None, served)] == [
        ("server", "unreached")
    ]


@pytest.mark.parametrize(
    ("repetition", "states"),
    [({"repetition_penalty": 1}, ["passed", "not_applicable"]), ({}, ["failed"])],
)
def test_the_penalties_are_excused_only_if_none_has_any_effect(repetition, states):
    complete = server(lambda _: {"presence_penalty": 0, "frequency_penalty": 0} | repetition)
    served = SamplingCheck(complete, ROWS, {"penalties"}).run({})
    assert [subcheck.state for subcheck in served.subchecks] == states


def test_a_wrong_temperature_is_not_blamed_on_an_ignored_min_p():
    complete = server(lambda a: {"min_p": 0, "temperature": a["temperature"] ** 2 / 2})
    (found,) = SamplingCheck(complete, ROWS, {"min_p"}).run({}).faults
    assert (
        "With temperature=0.8, after" in sentence(found.seen),
        "min_p" in sentence(found.seen),
    ) == (True, False)


def test_the_checkpoints_defaults_are_honoured_or_reported():
    stated = {"temperature": 0.6, "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.2}
    assert SamplingCheck(server(defaults=stated), ROWS, set()).run(stated).notes == []
    (note,) = SamplingCheck(server(), ROWS, set()).run(stated).notes
    assert "does not follow generation_config.json" in sentence(note)


@pytest.mark.parametrize(
    "sampler", [Sampler(0.5), Sampler(0.8, top_k=3), Sampler(1, 9, 0.7), Sampler(1.5, min_p=0.2)]
)
def test_right_draws_misfit_no_more_often_than_is_stated(sampler):
    generator, right = np.random.default_rng(0), chances([5], [], sampler)
    nearby = TABLE[5] + generator.uniform(-0.01, 0.01, 64)
    distribution = Distribution(nearby, sampler, 0.01)
    misfits = [distribution.misfit(generator.choice(64, 64, p=right), 0.05) for _ in range(400)]
    assert sum(map(bool, misfits)) <= 0.05 * 400


def echoing(arrange):
    def complete(ids, _):
        scores = log_softmax(TABLE[ids], axis=1)
        values = [*scores[np.arange(len(ids) - 1), ids[1:]], scores[-1].max()]
        return Exchange(probe="", route="", logprobs=arrange(values))

    return complete


@pytest.mark.parametrize(
    ("arrange", "words", "notes"),
    [
        (lambda values: [np.nan, *values], "are the reference's", []),
        (lambda values: values, "are the reference's", [Server.ECHO_SHIFTED.of()]),
        (lambda values: values[-1:] + values[:-1], "logprobs differ", []),
        (lambda values: values[-4:], "4 logprobs came for a prompt of 12", []),
    ],
)
def test_the_logprobs_of_a_prompt(arrange, words, notes):
    served = check_echo(echoing(arrange), ROWS, None)
    assert (words in sentence(served.subchecks[0].remark), served.notes) == (True, notes)
    assert bool(served.faults) == ("reference's" not in words)


def test_defaults_that_max_does_not_read_are_reported_with_no_server():
    def resolve(asked):
        return (vars(Sampler(top_k=20)) | asked,) * 2

    served = check_settings(resolve, {"top_k": 20, "min_p": 0.1, "typical_p": 0.9, "num_beams": 1})
    assert served.faults == []
    assert "asks for min_p=0.1, typical_p=0.9, which" in sentence(served.notes[0])
