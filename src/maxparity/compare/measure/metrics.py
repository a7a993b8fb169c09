"""Differences between two [tokens, width] tensors."""

from dataclasses import dataclass, replace

import numpy as np

from maxparity.store.dumps.tensors import Array

TOP_K = 10
# Three such blocks stay in the processor's cache. With smaller ones, threads queue for Python.
BLOCK_VALUES = 1 << 18


def _squares(rows: Array) -> Array:
    sums: Array = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return sums


def _share(part: Array, whole: Array) -> Array:
    """Divide, with 0/0 as 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((part == 0) & (whole == 0), 0.0, part / whole)


def relative_error(actual: Array, expected: Array) -> Array:
    """Return |actual - expected| / |expected| for each token.

    It is infinite where a value is not finite or only one side is zero, so that no limit,
    however wide, lets those pass.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.subtract(actual, expected, dtype=np.float64)
        error = np.sqrt(_share(_squares(difference), _squares(expected)))
    lost = (error == 1) & ~actual.any(axis=1)
    return np.where(np.isnan(error) | lost, np.inf, error)


def cosine(dot: Array, actual_squares: Array, expected_squares: Array) -> Array:
    """Return the cosine from its sums: 1 if both sides are zero, 0 if one is."""
    value = _share(dot, np.sqrt(actual_squares) * np.sqrt(expected_squares))
    return np.where((actual_squares == 0) & (expected_squares == 0), 1.0, value)


@dataclass(frozen=True)
class Differences:
    """Arrays with one value a token, but for `by_dimension`."""

    error: Array
    sums: Array  # [3, tokens]: actual.expected, actual.actual, expected.expected
    by_dimension: Array  # [3, width]: the same sums, over the tokens
    mean_difference: Array
    max_difference: Array
    dimension: Array  # of the largest difference
    actual_value: Array
    expected_value: Array

    @property
    def cosine(self) -> Array:
        return cosine(*self.sums)

    @property
    def norm_ratio(self) -> Array:
        return norm_ratio(self.sums)


def norm_ratio(sums: Array) -> Array:
    return np.where(sums[1] == sums[2], 1.0, np.sqrt(_share(sums[1], sums[2])))


def differences(actual: Array, expected: Array) -> Differences:
    """Measure in float32 where its sums neither overflow nor underflow, and else in float64."""
    if actual.dtype == expected.dtype == np.float32:
        found = _differences(actual, expected)
        if np.isfinite(found.by_dimension).all() and _is_safe(found.sums[1:]):
            return found
    a, e = actual.astype(np.float64), expected.astype(np.float64)
    return replace(_differences(a, e), error=relative_error(a, e))


def _is_safe(squares: Array) -> bool:
    return bool(((squares > 1e-15) & (squares < 1e30)).all())


def _differences(actual: Array, expected: Array) -> Differences:
    tokens, width = actual.shape
    step = min(max(BLOCK_VALUES // width, 1), tokens)
    squares = np.empty((3, tokens), actual.dtype)  # of the gap, the actual and the expected
    columns, total = np.zeros((3, width)), np.empty(tokens, actual.dtype)
    dimension = np.empty(tokens, np.intp)
    buffer, ones = np.empty((step, width), actual.dtype), np.ones(width, actual.dtype)
    with np.errstate(all="ignore"):
        for first in range(0, tokens, step):
            rows = slice(first, first + step)
            a, e = actual[rows], expected[rows]
            gap = np.subtract(a, e, out=buffer[: len(a)])
            for index, x in enumerate((gap, a, e)):
                np.vecdot(x, x, out=squares[index, rows])
                columns[index] += np.einsum("ij,ij->j", x, x)
            np.abs(gap, out=gap)
            np.vecdot(gap, ones, out=total[rows])
            gap.argmax(axis=1, out=dimension[rows])
        sums = squares.astype(np.float64)
        error = np.sqrt(sums[0] / sums[2])
        # a.e follows from the three squares, and more exactly than summed when a is near e.
        for part in (sums, columns):
            part[0] = (part[1] + part[2] - part[0]) / 2
        spike = np.arange(tokens), dimension
        a, e = actual[spike].astype(np.float64), expected[spike].astype(np.float64)
        mean = total.astype(np.float64) / width
        return Differences(error, sums, columns, mean, np.abs(a - e), dimension, a, e)


@dataclass(frozen=True)
class LogitDifferences:
    kl: Array  # KL(reference || candidate), in nats
    top_k_overlap: Array
    same_argmax: Array
    margin: Array  # between the reference's best token and its second


def logit_differences(actual: Array, expected: Array) -> LogitDifferences:
    k = min(TOP_K, expected.shape[1])
    actual_top, expected_top = (
        np.argpartition(-x, k - 1, axis=1)[:, :k] for x in (actual, expected)
    )
    best = np.sort(np.take_along_axis(expected, expected_top, axis=1), axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        log_p, log_q = _log_softmax(expected), _log_softmax(actual)
        kl = np.einsum("ij,ij->i", np.exp(log_p), log_p - log_q)
    return LogitDifferences(
        kl=kl,
        top_k_overlap=(actual_top[:, :, None] == expected_top[:, None, :]).sum(axis=(1, 2)) / k,
        same_argmax=actual.argmax(axis=1) == expected.argmax(axis=1),
        margin=best[:, -1] - best[:, -min(2, k)],
    )


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result
