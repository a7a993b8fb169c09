"""The reference's logits along each probe, for checks that a greedy answer does not serve."""

from dataclasses import dataclass

import numpy as np

from maxparity.compare.match.sides import ReferenceDump
from maxparity.records.probes import Probe
from maxparity.records.taps import LOGITS
from maxparity.serving.server.harness import TIE_MULTIPLE
from maxparity.store.dumps.sampling import WHOLE_UP_TO
from maxparity.store.dumps.tensors import Array

LEAST_SLACK = 2e-3  # float32's limit, on the farthest logit of a vocabulary


@dataclass(frozen=True)
class ProbeRows:
    name: str
    ids: list[int]
    prompt: int  # how many of them
    start: int  # the first after which the logits are stored
    logits: Array  # after each from there, but the last
    slack: Array  # how far a right logit of that row may stray


def rows_of(reference: ReferenceDump, probes: list[Probe]) -> list[ProbeRows]:
    """Take the probes whose continuation is stored, the shortest first."""
    found = []
    for probe in sorted(probes, key=lambda probe: len(probe.ids)):
        stored = reference.tensors.rows(probe.name, LOGITS)
        if len(probe.ids) <= WHOLE_UP_TO and stored.slot.start < len(probe.prompt_ids):
            noise = np.array(reference.logit_noise(probe.name, len(stored) - 1))
            slack = np.maximum(TIE_MULTIPLE * noise, LEAST_SLACK)
            prompt, start = len(probe.prompt_ids), stored.slot.start
            found.append(ProbeRows(probe.name, probe.ids, prompt, start, stored[:-1], slack))
    return found
