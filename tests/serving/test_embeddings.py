"""A miss of an encoder is tried again before it is a finding."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from maxparity.diagnose.rank import rank
from maxparity.records.probes import Probe, Prompt
from maxparity.records.serving import Runtime
from maxparity.records.tasks import Recipe
from maxparity.report.words.findings import finding_of
from maxparity.serving.embeddings import Embeddings

STATES = np.random.default_rng(0).standard_normal((8, 4))
PROBES = [
    Probe(
        prompt=Prompt(name="x" * n, text="x" * n),
        prompt_ids=[0] * (n - 1),
        continuation=[0],
        stopped=False,
        reply="",
        pieces=[],
    )
    for n in (2, 3, 8)
]


def pooled(texts):
    return np.array([STATES[: len(text)].mean(0) for text in texts])


def findings_of(result):
    return [finding_of(conclusion, "MAX") for conclusion in rank(result.hypotheses)]


@pytest.fixture
def judge():
    dump = SimpleNamespace(
        slot=lambda *_: SimpleNamespace(start=0), read=lambda name, _: STATES[: len(name)]
    )
    reference = SimpleNamespace(tensors=dump, widest_limit=lambda _: 1e-4)
    sides = SimpleNamespace(reference=reference, alignment=SimpleNamespace(points=[]))
    return Embeddings(sides, PROBES, Recipe(pooling=["mean"], normalises=False))


@pytest.mark.parametrize(
    ("errors", "state", "statuses"),
    [(0, "passed", []), (1, "undecided", []), (99, "failed", ["suspected"])],
)
def test_a_servers_error_must_repeat(judge, errors, state, statuses):
    calls = count()

    def embed(texts):
        if next(calls) < errors:
            raise ValueError("HTTP 500")
        return list(pooled(texts))

    result = judge.served(embed)
    assert [subcheck.state for subcheck in result.subchecks] == [state]
    assert [finding.status for finding in findings_of(result)] == statuses


@pytest.mark.parametrize(("misses", "status"), [(1, "unexplained"), (99, "suspected")])
def test_a_miss_in_a_large_batch_says_its_size_and_whether_it_repeats(judge, misses, status):
    calls = count()

    def embed(batch):
        return pooled(batch) + (len(batch) > 16 and next(calls) < misses)

    runner = SimpleNamespace(embed=embed, runtime=Runtime(max_length=8, max_batch_size=33))
    alone = {probe.name: pooled([probe.ids])[0] for probe in PROBES}
    (finding,) = findings_of(judge.mixed_batch(runner, alone))
    assert (finding.status, "a batch of 17" in finding.detail) == (status, True)


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("pool", "found"),
    [
        (lambda states: states[0], [("pooling", "confirmed")]),
        (
            lambda states: unit(states[-1]),
            [("pooling", "confirmed"), ("normalisation", "confirmed")],
        ),
        (lambda states: states[0] * (1 + 9e-5), [("pooling", "suspected")]),
        (lambda states: states.sum(0), [("pooling", "unexplained")]),
        (lambda states: states[1], [("pooling", "unexplained")]),
    ],
    ids=["first", "last normalised", "near the limit", "sum", "second"],
)
def test_a_pooling_is_confirmed_only_if_it_leaves_no_more_than_noise(judge, pool, found):
    result = judge.pooling({probe.name: pool(STATES[: len(probe.ids)]) for probe in PROBES})
    assert [(finding.cause, finding.status) for finding in findings_of(result)] == found
