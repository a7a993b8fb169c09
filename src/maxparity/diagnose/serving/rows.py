"""The reference's logits along each probe, for checks that a greedy answer does not serve."""

from dataclasses import dataclass

import numpy as np

from maxparity.compare.sides import ReferenceDump
from maxparity.diagnose.serving.harness import TIE_MULTIPLE
from maxparity.records.probes import Probe
from maxparity.records.taps import LOGITS
from maxparity.store.tensors import Array

LEAST_SLACK = 2e-3  # float32's limit, on the farthest logit of a vocabulary


@dataclass(frozen=True)
class ProbeRows:
    name: str
    ids: list[int]
    prompt: int  # how many of them
    logits: Array  # after each but the last
    slack: Array  # how far a right logit of that row may stray


def rows_of(reference: ReferenceDump, probes: list[Probe]) -> list[ProbeRows]:
    """Take the probes of which every row is stored, the shortest first."""
    return [
        ProbeRows(
            probe.name,
            probe.ids,
            len(probe.prompt_ids),
            reference.tensors.rows(probe.name, LOGITS)[:-1],
            np.maximum(
                TIE_MULTIPLE * np.array(reference.logit_noise(probe.name, len(probe.ids) - 1)),
                LEAST_SLACK,
            ),
        )
        for probe in sorted(probes, key=lambda probe: len(probe.ids))
        if reference.tensors.slot(probe.name, LOGITS).start == 0
    ]
