"""Fits the numbers of an intervention, whichever search proposes it."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares

from maxparity.store.dumps.tensors import Array

MOST_STEPS = 12
DIGITS = 7  # that float32 holds
WORST = 1e3  # stands for an infinite error


def fit(residuals: Callable[[Array], Array], start: Array, least_gain: float = 1e-4) -> Array:
    """Find the values that leave the least squared error. They should be near 1 in size.

    It stops at a step that gains less than that share of the error.
    """
    found: Array = least_squares(
        lambda values: np.clip(np.nan_to_num(residuals(values), nan=WORST), -WORST, WORST).ravel(),
        start,
        diff_step=1e-3,
        xtol=1e-8,
        ftol=least_gain,
        gtol=1e-15,
        max_nfev=MOST_STEPS,
    ).x
    return found


def roundings(value: float) -> dict[float, int]:
    """Give what someone may have written for a fitted value, by its digits, the fewest first."""
    found: dict[float, int] = {}
    for digits in range(1, DIGITS + 1):
        found.setdefault(float(f"{value:.{digits}g}"), digits)
    return found
