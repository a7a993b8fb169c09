"""One tap's error and noise on one probe."""

from dataclasses import dataclass, replace

import numpy as np

from maxparity.compare.metrics import relative_error
from maxparity.records.probes import Probe
from maxparity.store.tensors import Array

_WORST = ("actual", "exact")


@dataclass(frozen=True)
class Measurement:
    tap: str
    probe: str
    start: int  # position of the first token
    error: Array  # the candidate against the reference at high precision
    noise: Array  # the reference at the candidate's arithmetic against the same
    finite: bool
    worst: tuple[Array, Array] | None = None  # both rows of the token with the largest error

    def since(self, position: int) -> "Measurement":
        if (cut := position - self.start) <= 0:
            return self
        worst = self.worst if self.error.argmax() >= cut else None
        error, noise = self.error[cut:], self.noise[cut:]
        return replace(self, start=position, error=error, noise=noise, worst=worst)

    def where_the_reference_holds(self) -> "Measurement":
        if (holds := np.isfinite(self.noise) | np.isfinite(self.error)).all():
            return self
        return replace(self, error=np.where(holds, self.error, 0), worst=None)

    def arrays(self) -> dict[str, Array]:
        own = {"error": self.error, "noise": self.noise, "finite": np.array([self.finite])}
        return own | dict(zip(_WORST, self.worst or (), strict=False))

    @classmethod
    def from_arrays(cls, tap: str, probe: Probe, arrays: dict[str, Array]) -> "Measurement":
        error, (actual, exact) = arrays["error"], map(arrays.get, _WORST)
        worst = None if actual is None or exact is None else (actual, exact)
        start, finite = len(probe.ids) - len(error), bool(arrays["finite"][0])
        return cls(tap, probe.name, start, error, arrays["noise"], finite, worst)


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
