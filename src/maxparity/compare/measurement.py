"""One tap's error and noise on one probe."""

from dataclasses import dataclass

import numpy as np

from maxparity.compare.metrics import relative_error
from maxparity.records.probes import Probe
from maxparity.store.tensors import Array


@dataclass(frozen=True)
class Measurement:
    tap: str
    probe: str
    start: int  # position of the first token
    error: Array  # the candidate against the reference at high precision
    noise: Array  # the reference at the candidate's arithmetic against the same
    finite: bool
    worst: tuple[Array, Array] | None = None  # both rows of the token with the largest error


def measure(tap: str, probe: Probe, actual: Array, exact: Array, rounded: Array) -> Measurement:
    error = relative_error(actual, exact)
    at = int(error.argmax())
    return Measurement(
        tap=tap,
        probe=probe.name,
        start=len(probe.ids) - len(actual),
        error=error,
        noise=relative_error(rounded, exact),
        finite=bool(np.isfinite(actual).all()),
        worst=(actual[at].copy(), exact[at].copy()) if error[at] > 1e-5 else None,
    )
