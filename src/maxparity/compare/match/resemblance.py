"""Tells by their values whether two taps stand at the same place in both models."""

import numpy as np

from maxparity.store.dumps.tensors import Dump

LEAST_COSINE = 0.5  # a faulty value mostly stays above it, and one of another place is near 0


def resembles(reference: Dump, tap: str, candidate: Dump, source: str, probe: str) -> bool:
    if not (reference.has(probe, tap) and candidate.has(probe, source)):
        return False
    expected, actual = reference.read(probe, tap), candidate.read(probe, source)
    if expected.shape[1] != actual.shape[1]:
        return False
    count = min(len(expected), len(actual))
    a, b = (rows[-count:].astype(np.float64) for rows in (expected, actual))
    with np.errstate(all="ignore"):
        cosines = (a * b).sum(axis=1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))
    return bool((cosines > LEAST_COSINE).mean() > 0.5)
