"""The tokens that are forced through every row of the embeddings, and through every expert."""

from typing import NamedTuple

import numpy as np

from maxparity.records.probes import Probe, Prompt, Tables
from maxparity.store.dumps.tensors import ASIDE, Array

LOOKUPS = f"{ASIDE}lookups"  # in a dump: the projection of each tap before the blocks, for every id
TURNS = 2  # tokens whose choice of experts starts at each one
LEAST_STEERED = 64  # tokens


class Steered(NamedTuple):
    probe: Probe
    targets: list[int]  # for each token, the first of the experts that it is to take


def lookup_passes(tables: Tables) -> list[list[int]]:
    if not tables.lookup_length:
        return []
    ids, length = _shuffled_ids(tables), tables.lookup_length
    passes: list[list[int]] = np.resize(ids, (-(-len(ids) // length), length)).tolist()
    return passes


def steered_passes(tables: Tables) -> list[Steered]:
    if not tables.experts:
        return []
    tokens = max(TURNS * tables.experts, LEAST_STEERED)
    count = -(-tokens // tables.steered_length)
    ids = np.resize(_shuffled_ids(tables), (count, -(-tokens // count)))
    targets = np.arange(ids.size).reshape(ids.shape) % tables.experts
    return [Steered(_probe(at, ids[at].tolist()), targets[at].tolist()) for at in range(count)]


def _shuffled_ids(tables: Tables) -> Array:
    # RandomState's stream is frozen, so both sides draw the same whatever their NumPy.
    return np.random.RandomState(0).permutation(np.setdiff1d(range(tables.rows), tables.reserved))


def _probe(number: int, ids: list[int]) -> Probe:
    prompt = Prompt(name=f"{ASIDE}steered-{number}")
    return Probe(
        prompt=prompt,
        prompt_ids=ids,
        continuation=[],
        stopped=False,
        reply="",
        pieces=[],
        is_brief=True,
    )
