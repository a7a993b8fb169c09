import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.compare.measure.metrics import differences, logit_differences, relative_error

ROWS = arrays(np.float32, (1, 6), elements=st.floats(width=32))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(ROWS, ROWS)
def test_relative_error_matches_plain_python(actual, expected):
    a, e = actual[0].tolist(), expected[0].tolist()
    if not all(map(math.isfinite, a + e)) or any(a) != any(e):
        wanted = math.inf
    else:
        wanted = math.dist(a, e) / math.hypot(*e) if any(e) else 0
    assert relative_error(actual, expected)[0] == pytest.approx(wanted, rel=1e-9)


def test_a_scale_escapes_cosine_and_not_the_error():
    expected = np.array([[3e30, 4e30], [1, -2]], dtype=np.float32)
    found = differences(expected * np.float32(1.25), expected)
    assert found.cosine == pytest.approx([1, 1])
    assert found.error == pytest.approx([0.25, 0.25])
    assert found.norm_ratio == pytest.approx([1.25, 1.25])
    assert (found.dimension[1], found.expected_value[1], found.actual_value[1]) == (1, -2, -2.5)


def test_logit_metrics():
    found = logit_differences(np.log([[0.25, 0.75]]), np.log([[0.8, 0.2]]) + 7)
    assert found.kl[0] == pytest.approx(0.8 * math.log(0.8 / 0.25) + 0.2 * math.log(0.2 / 0.75))
    assert found.margin[0] == pytest.approx(math.log(4))
    assert not found.same_argmax[0]


class TestPassRule:
    rule = LOCAL_RULES["bfloat16"]
    noise = np.array([0.005] * 98 + [0.03, 0.04])

    def passes(self, error, noise=noise):
        return (error <= self.rule.limit(error, noise)).all()

    def test_another_token_may_be_the_noisy_one(self):
        assert self.passes(self.noise[::-1] * 2)

    def test_one_token_above_all_noise_fails(self):
        assert not self.passes(np.array([0.13] + [0.005] * 99))

    def test_a_small_error_on_every_token_fails(self):
        assert not self.passes(np.full(100, 0.02))

    def test_one_ulp_on_every_value_passes_where_no_noise_was_measured(self):
        assert self.passes(np.full(100, 2.0**-7), np.zeros(100))

    def test_infinite_noise_excuses_nothing(self):
        assert not self.passes(np.full(100, 0.5), np.full(100, np.inf))


SIZES = st.sampled_from([0, 1e-42, 1e-25, 1e-9, 1, 1e12, 1e25, 1e37])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SIZES, SIZES, st.sampled_from([0, 1e-6, 0.1, 10]), st.integers(0, 99))
def test_every_metric_matches_a_float64_oracle(size, other, gap, seed):
    noise = np.random.default_rng(seed).normal(size=(2, 3, 40)) / 4
    expected = (noise[0] * [[size], [other], [size]]).astype(np.float32)
    actual = (expected + gap * noise[1] * [[size], [other], [other]] / 10).astype(np.float32)
    found, a, e = differences(actual, expected), actual.astype(float), expected.astype(float)
    close = {"rel": 1e-5, "abs": 0}
    assert found.error == pytest.approx(relative_error(a, e), rel=1e-5, abs=1e-11)
    assert found.mean_difference == pytest.approx(np.abs(a - e).mean(axis=1), **close)
    assert found.max_difference == pytest.approx(np.abs(a - e).max(axis=1), **close)
    for row, (x, y) in enumerate(zip(a, e, strict=True)):
        if x.any() and y.any() and 1e-3 < (ratio := math.hypot(*x) / math.hypot(*y)) < 1e3:
            assert found.norm_ratio[row] == pytest.approx(ratio, **close)
            assert found.cosine[row] == pytest.approx(
                x @ y / math.hypot(*x) / math.hypot(*y), abs=1e-4
            )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(ROWS, ROWS)
def test_the_fast_path_passes_nothing_that_is_not_finite_or_is_lost(actual, expected):
    assert differences(actual, expected).error == pytest.approx(
        relative_error(actual, expected), rel=1e-5, abs=1e-11
    )
