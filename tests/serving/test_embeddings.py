"""A miss of an encoder is tried again before it is a finding."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from maxparity.records.probes import Probe, Prompt
from maxparity.records.serving import Runtime
from maxparity.records.tasks import Recipe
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

    subcheck, findings = judge.served(embed)
    assert (subcheck.state, [finding.status for finding in findings]) == (state, statuses)


@pytest.mark.parametrize(("misses", "status"), [(1, "unexplained"), (99, "suspected")])
def test_a_miss_in_a_large_batch_says_its_size_and_whether_it_repeats(judge, misses, status):
    calls = count()

    def embed(batch):
        return pooled(batch) + (len(batch) > 16 and next(calls) < misses)

    runner = SimpleNamespace(embed=embed, runtime=Runtime(max_length=8, max_batch_size=33))
    alone = {probe.name: pooled([probe.ids])[0] for probe in PROBES}
    (finding,) = judge.mixed_batch(runner, alone).findings
    assert (finding.status, "a batch of 17" in finding.detail) == (status, True)
