"""One tap's error and noise on one probe."""

from dataclasses import dataclass, replace

import numpy as np

from maxparity.compare.measure.metrics import relative_error
from maxparity.records.probes import Probe
from maxparity.store.dumps.sampling import projected
from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class Measurement:
    tap: str
    probe: str
    start: int  # position of the first token
    error: Array  # the candidate against the reference at high precision
    noise: Array  # the reference at the candidate's arithmetic against the same
    finite: bool
    worst: tuple[Array, Array] | None = None  # both rows of the kept token with the largest error
    projected: int = 0  # first tokens, whose rows the dump has only as projections

    @property
    def kept_from(self) -> int:
        """The first position at which the candidate's row takes the place of the reference's."""
        return self.start + self.projected

    def since(self, position: int) -> "Measurement":
        if (cut := position - self.start) <= 0:
            return self
        is_left = self.projected + self.error[self.projected :].argmax() >= cut
        return replace(
            self,
            start=position,
            error=self.error[cut:],
            noise=self.noise[cut:],
            worst=self.worst if is_left else None,
            projected=max(self.projected - cut, 0),
        )

    def where_the_reference_holds(self) -> "Measurement":
        if (holds := np.isfinite(self.noise) | np.isfinite(self.error)).all():
            return self
        return replace(self, error=np.where(holds, self.error, 0), worst=None)


def measure(
    tap: str,
    probe: Probe,
    actual: Array,
    exact: Array,
    rounded: Array,
    projections: Array | None = None,
) -> Measurement:
    """`projections` are of the candidate's rows before `actual`, which the reference's include."""
    early = len(exact) - len(actual)
    error, finite = relative_error(actual, exact[early:]), bool(np.isfinite(actual).all())
    at = int(error.argmax())
    worst = (actual[at].copy(), exact[early + at].copy()) if error[at] > 1e-5 else None
    if projections is not None:
        error = np.concatenate([projected_error(projections, exact[:early]), error])
        finite &= bool(np.isfinite(projections).all())
    start, noise = len(probe.ids) - len(exact), relative_error(rounded, exact)
    return Measurement(tap, probe.name, start, error, noise, finite, worst, early)


def projected_error(projections: Array, exact: Array) -> Array:
    """Estimate each token's relative error from the projections of the candidate's row."""
    expected = projected(exact)
    seen, whole = (np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float)) for x in (expected, exact))
    with np.errstate(invalid="ignore"):
        error: Array = relative_error(projections, expected) * np.nan_to_num(seen / whole, nan=1)
    return error
