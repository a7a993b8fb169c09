"""A candidate's rotary angles, held to the rounding of float32."""

import numpy as np
import pytest

from maxparity.compare.measure.angles import AngleColumns

FREQUENCIES = 500_000.0 ** -(np.arange(48) / 48)
FAR = 131_068


def turned(positions, frequencies=FREQUENCIES):
    """As a table holds them: computed in float32, and known only within a turn."""
    angles = np.outer(np.float32(positions), np.float32(frequencies))
    return np.arctan2(np.sin(angles), np.cos(angles))


def taken(positions, frequencies=FREQUENCIES):
    """The reference has each frequency twice, and the candidate has them in another order."""
    twice, start = np.tile(FREQUENCIES, 2), np.arange(8)
    first = turned(start, frequencies)[:, ::-1]
    pairing = AngleColumns.at_the_start(np.outer(start, twice), first, "float32")
    expected = np.outer(FAR + np.arange(4), twice)
    return expected, *pairing.take(expected, turned(positions, frequencies)[:, ::-1], FAR)


def test_the_reference_takes_angles_that_are_off_by_rounding_alone():
    positions = FAR + np.arange(4)
    by_logarithm = np.exp(np.float32(-np.arange(48) / 48) * np.log(np.float32(500_000)))
    expected, given, off = taken(positions, by_logarithm)
    assert off == 0
    assert np.array_equal(given[:, :48], turned(positions, by_logarithm))
    assert np.abs(np.sin(given) - np.sin(expected)).max() > 1e-3


def test_a_position_that_is_one_off_at_128k_is_past_rounding():
    expected, given, off = taken(FAR + np.arange(4) + 1)
    assert off == pytest.approx(1, abs=0.02)
    assert np.array_equal(given[:, 0], expected[:, 0])


def test_noise_includes_the_choice_between_two_roundings_of_one_table():
    def both(positions):
        other = np.nextafter(np.float32(FREQUENCIES), 0)
        return np.concatenate([turned(positions), turned(positions, other)], 1)

    start, far = np.arange(8), FAR + np.arange(4)
    pairing = AngleColumns.at_the_start(np.outer(start, FREQUENCIES), both(start), "float32")
    given, noisy = (
        pairing.take(np.outer(far, FREQUENCIES), both(far), FAR, for_noise)[0]
        for for_noise in (False, True)
    )
    between = np.abs(np.subtract(*np.split(both(far), 2, 1)))
    assert between.max() > 1e-3
    assert np.allclose(np.abs(given - noisy), between, atol=1e-6)
