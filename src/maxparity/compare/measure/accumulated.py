"""The candidate against the free-running reference: error that includes all it inherited."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace

import numpy as np

from maxparity.compare.measure.metrics import cosine, differences, logit_differences, norm_ratio
from maxparity.records.results import Accumulated, Logits
from maxparity.store.dumps.tensors import GROUP_BYTES, Array, Sliced

BLOCK_VALUES = GROUP_BYTES // 4

# probe -> the position of its first row, the candidate's rows and the reference's
Pairs = Mapping[str, tuple[int, Sliced, Sliced]]


def _blocks(pairs: Pairs) -> Iterator[tuple[Array, Array]]:
    for _, actual, expected in pairs.values():
        step = max(BLOCK_VALUES // actual.shape[1], 1)
        for row in range(0, len(actual), step):
            yield actual[row : row + step], expected[row : row + step]


def _labels(pairs: Pairs) -> dict[str, Array]:
    return {
        "probe": np.concatenate([[probe] * len(rows) for probe, (_, rows, _) in pairs.items()]),
        "position": np.concatenate([at + np.arange(len(rows)) for at, rows, _ in pairs.values()]),
    }


def accumulate(
    tap: str, pairs: Pairs, limiter: Callable[[Array], Array]
) -> tuple[Accumulated, dict[str, Array]]:
    """Return one tap's row of the table, and its per-token columns."""
    parts, by_dimension = [], np.zeros(1)
    for block in _blocks(pairs):
        part = differences(*block)
        with np.errstate(invalid="ignore"):
            by_dimension = by_dimension + part.by_dimension
        parts.append(replace(part, by_dimension=np.zeros(0)))
    columns = _labels(pairs)
    for name in (
        "error",
        "cosine",
        "norm_ratio",
        "mean_difference",
        "max_difference",
        "dimension",
        "expected_value",
        "actual_value",
    ):
        columns[name] = np.concatenate([getattr(part, name) for part in parts])
    limit = columns["limit"] = limiter(columns["error"])
    with np.errstate(invalid="ignore"):
        total = by_dimension.sum(axis=1)
    spike = int(np.argmax(columns["max_difference"]))
    worst = int(np.argmax(columns["error"] / limit))
    summary = Accumulated(
        tap=tap,
        cosine=float(cosine(*total)),
        lowest_token_cosine=columns["cosine"].min(),
        lowest_dimension_cosine=cosine(*by_dimension).min(),
        norm_ratio=float(norm_ratio(total)),
        mean_difference=columns["mean_difference"].mean(),
        max_difference=columns["max_difference"][spike],
        probe=str(columns["probe"][spike]),
        position=columns["position"][spike],
        dimension=columns["dimension"][spike],
        reference_value=columns["expected_value"][spike],
        candidate_value=columns["actual_value"][spike],
        error=columns["error"][worst],
        limit=limit[worst],
        within_noise=bool((columns["error"] <= limit).all()),
    )
    return summary, columns


def summarise_logits(pairs: Pairs) -> tuple[Logits, dict[str, Array]]:
    parts = [asdict(logit_differences(*block)) for block in _blocks(pairs)]
    columns = _labels(pairs) | {k: np.concatenate([part[k] for part in parts]) for k in parts[0]}
    summary = Logits(
        highest_kl=columns["kl"].max(),
        lowest_top10_overlap=columns["top_k_overlap"].min(),
        argmax_differences=int((~columns["same_argmax"]).sum()),
        tokens=len(columns["kl"]),
    )
    return summary, columns
