"""Compares two folders of tensors. With no model to measure noise on, it uses a fixed tolerance."""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from maxparity.compare.judge.dump_artifacts import false_cliffs
from maxparity.compare.measure.accumulated import Pairs, accumulate
from maxparity.errors import InputError
from maxparity.records.base import Record
from maxparity.records.results import Accumulated
from maxparity.records.taps import LOGITS
from maxparity.store.dumps.folders import LAST_LOGITS, NORMED, Tensors, open_folder
from maxparity.store.dumps.tensors import Array, Sliced


class Tolerance(NamedTuple):
    """Relative error, accumulated through a whole model. docs/pass-rule.md has the basis."""

    any_token: float
    median_token: float

    def limit(self, error: Array) -> Array:
        typical = (error <= np.median(error)) & (len(error) >= 4)
        return np.where(typical, self.median_token, self.any_token)


MOST_THREADS = 8
TOLERANCES = {
    "float32": Tolerance(5e-4, 1e-4),
    "float16": Tolerance(0.08, 0.008),
    "bfloat16": Tolerance(0.5, 0.06),
}


class FolderComparison(Record):
    agree: bool
    precision: str
    precision_from: str
    tolerance: float
    median_tolerance: float
    first_difference: str | None
    problems: list[str]  # tensors that one side lacks, or whose shapes differ
    taps: list[Accumulated]
    false_cliffs: list[str] = []  # differences that the dumping made


def compare_folders(a: Path, b: Path, precision: str | None = None) -> FolderComparison:
    """Compare `b` with `a`, which is taken as the reference."""
    if precision is not None and precision not in TOLERANCES:
        raise InputError(f"Unknown precision '{precision}'. Use {', '.join(TOLERANCES)}.")
    first, second = open_folder(a), open_folder(b)
    shared = [tap for tap in first if tap in second]
    if not any(_first(first, tap).dtype.kind == "f" for tap in shared):
        raise InputError(
            f"The folders share no tensor of floats. {a} has {', '.join(list(first)[:8])}; "
            f"{b} has {', '.join(list(second)[:8])}. Give both sides the same names."
        )
    shown = precision or max(
        (precision_shown(side, shared) for side in (first, second)), key=TOLERANCES.__getitem__
    )
    problems = [f"{tap} is missing from {b}." for tap in first if tap not in second]
    # Our candidate dumps are finer than our reference dumps; a lone .npy file is an oversight.
    problems += [
        f"{tap} is missing from {a}." for tap in second if tap not in first and ":" not in tap
    ]
    paired = deque((tap, _pairs(tap, first, second, problems)) for tap in shared)
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_THREADS)) as pool:
        # Each job takes its own pairs, so that they and their last rows go when it ends.
        jobs = [pool.submit(_measure, paired, TOLERANCES[shown]) for _ in shared]
    measured = {row.tap: row for job in jobs if (row := job.result())}
    taps = [measured[tap] for tap in shared if tap in measured]
    differing = [row.tap for row in taps if not row.within_noise]
    return FolderComparison(
        agree=not problems and not differing,
        precision=shown,
        precision_from="named" if precision else "values",
        tolerance=TOLERANCES[shown].any_token,
        median_tolerance=TOLERANCES[shown].median_token,
        first_difference=next(iter(differing), None),
        problems=problems,
        taps=taps,
        false_cliffs=false_cliffs(first, second, differing, TOLERANCES[shown].median_token),
    )


def _measure(paired: deque[tuple[str, Pairs]], tolerance: Tolerance) -> Accumulated | None:
    tap, pairs = paired.popleft()
    return accumulate(tap, pairs, tolerance.limit)[0] if pairs else None


def _first(tensors: Tensors, tap: str) -> Sliced:
    return next(iter(tensors[tap].values()))()


def _pairs(tap: str, first: Tensors, second: Tensors, problems: list[str]) -> Pairs:
    if first[tap].keys() != second[tap].keys():
        problems.append(f"{tap} has probes {list(first[tap])} and {list(second[tap])}.")
        return {}
    pairs = {}
    for probe in first[tap]:
        expected, actual = first[tap][probe](), second[tap][probe]()
        if 1 in (len(expected), len(actual)) and tap in (NORMED, LAST_LOGITS, LOGITS):
            expected, actual = expected[-1:], actual[-1:]  # MAX computes the last token alone
        if expected.shape != actual.shape:
            problems.append(f"{tap} has shapes {expected.shape} and {actual.shape}.")
        elif "f" in (expected.dtype.kind, actual.dtype.kind) and "tokens" not in tap:
            pairs[probe] = 0, actual, expected
        elif not np.array_equal(actual[:], expected[:]):
            problems.append(f"{tap} holds other ids on each side, so the inputs were not the same.")
    return pairs


def precision_shown(tensors: Tensors, taps: list[str]) -> str:
    """Name the narrowest format that holds the values of most tensors exactly.

    Not of all: logits are often widened, and an embedding shows the checkpoint's format.
    """
    formats = []
    for tap in taps[:: max(len(taps) // 12, 1)]:
        rows = _first(tensors, tap)
        if rows.dtype.kind == "f" and "embed" not in tap:
            formats.append(_narrowest(rows[-8:]))
    for name in ("bfloat16", "float16"):
        if formats.count(name) > len(formats) / 2:
            return name
    return "float32"


def _narrowest(rows: Array) -> str:
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.unique(rows[np.isfinite(rows)].astype(np.float32))
        if len(values) < 16 or np.array_equal(values, values.round()):
            return "float32"  # constants and small integers fit any format, and show nothing
        if np.array_equal(values.astype(ml_dtypes.bfloat16), values):
            return "bfloat16"
        return "float16" if np.array_equal(values.astype(np.float16), values) else "float32"
