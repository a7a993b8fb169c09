"""Holds a candidate's rotary angles to the reference's, within the rounding of float32.

An angle is a position times a frequency, so its rounding grows with the position. Once it is known
to be no more than that, the reference takes the candidate's angle, and the rest is held as tightly
as at the first position.
"""

from dataclasses import dataclass

import numpy as np

from maxparity.records.base import Arithmetic
from maxparity.store.dumps.tensors import Array

# What a table of that type loses of a cosine and a sine, with room for a product.
_OF_THE_TABLE: dict[Arithmetic, float] = {
    "float32": 2.0**-20,
    "tf32": 2.0**-20,
    "float16": 2.0**-9,
    "bfloat16": 2.0**-6,
}


def _apart(a: Array, b: Array) -> Array:
    difference: Array = np.abs((a - b + np.pi) % (2 * np.pi) - np.pi)
    return np.nan_to_num(difference, nan=np.pi)


def _rounding(angles: Array, start: int, arithmetic: Arithmetic) -> Array:
    """A frequency is a power, so it carries the rounding of its logarithm."""
    frequency = np.abs(angles[-1]) / max(start + len(angles) - 1, 1)
    roundings = 1 + np.abs(np.log(np.maximum(frequency, 1e-30)))
    limit: Array = 2.0**-21 * roundings * np.abs(angles) + _OF_THE_TABLE[arithmetic]
    return limit


@dataclass(frozen=True)
class AngleColumns:
    """Which of the candidate's columns has each frequency of one of the reference's tables."""

    columns: Array
    alike: Array  # [the reference's, the candidate's]: whether two columns agreed
    arithmetic: Arithmetic
    is_whole: bool  # every column agreed, so this is the table that the candidate means to have

    @classmethod
    def at_the_start(cls, expected: Array, actual: Array, arithmetic: Arithmetic) -> "AngleColumns":
        expected = expected.astype(np.float64)
        apart = _apart(expected[:, :, None], actual[:, None])
        alike = (apart <= _rounding(expected, 0, arithmetic)[:, :, None]).all(0)
        return cls(apart.sum(0).argmin(1), alike, arithmetic, bool(alike.any(1).all()))

    def take(
        self, expected: Array, actual: Array, start: int, for_noise: bool = False
    ) -> tuple[Array, float]:
        """Return the angles for the reference to use, and the most that any is wrongly off by.

        Two tables of the candidate may round one frequency differently, and a layer may use either.
        So the run that measures noise takes the farthest of those that agree.
        """
        if (expected.shape[1], actual.shape[1]) != self.alike.shape:
            return expected, 0.0
        own, wide = actual[:, self.columns], expected.astype(np.float64)
        apart, rounding = _apart(wide, own), _rounding(wide, start, self.arithmetic)
        is_off = apart > rounding
        if for_noise:
            agrees = (_apart(wide[:, :, None], actual[:, None]) <= rounding[:, :, None]).all(0)
            distance = _apart(own[:, :, None], actual[:, None]).sum(0) * (agrees & self.alike)
            own = actual[:, np.where(distance.any(1), distance.argmax(1), self.columns)]
        off = float(apart[is_off].max(initial=0)) if self.is_whole else 0.0
        return np.where(is_off, expected, own), off
