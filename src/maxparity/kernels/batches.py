"""The batches at which kernels break, and how one that fails is made smaller."""

from collections.abc import Callable

from maxparity.records.kernels import Batch
from maxparity.records.serving import Runtime

LONGEST = 2304  # tokens of a request, to which max_length is raised


def batches(runtime: Runtime, generates: bool) -> list[Batch]:
    """List those that this model can meet, the smallest first."""
    page = runtime.page_size or 128
    edges = {size + step for size in (32, 64, 128, page) for step in (-1, 0, 1)}
    listed: list[Batch] = [
        *(((0, tokens),) for tokens in sorted({*range(1, 18), *edges, 257, 513})),
        *(((cached, 1),) for cached in (1, 5, page - 1, page, page + 1, 600, 2100)),
        *((pair,) for pair in ((100, 2), (page, 8), (page - 3, 9), (2100, 70))),
        ((0, 3), (0, 1)),
        ((0, 3), (0, page + 2), (0, 1), (0, 40)),
        ((3, 1), (300, 1), (page, 1), (40, 1)),
        ((200, 1), (0, 50), (7, 1)),
        *(tuple((1 + at % 7, 1) for at in range(size)) for size in (9, 17, 33)),
    ]
    found = (batch for batch in dict.fromkeys(listed) if can_meet(batch, runtime, generates))
    return sorted(found, key=lambda batch: sum(map(sum, batch)))


def can_meet(batch: Batch, runtime: Runtime, generates: bool) -> bool:
    resumes = generates and (runtime.chunked_prefill or runtime.prefix_caching)
    return len(batch) <= runtime.max_batch_size and all(
        cached + tokens < runtime.max_length
        and (not cached or resumes or (generates and tokens == 1))
        for cached, tokens in batch
    )


def shrunk(batch: Batch, fails: Callable[[Batch], bool]) -> Batch:
    """Drop requests, and then bisect each length. The last call that fails is of the result."""
    for at in reversed(range(len(batch))):
        if len(batch) > 1 and fails(fewer := batch[:at] + batch[at + 1 :]):
            batch = fewer
    for at in range(len(batch) if len(batch) <= 2 else 0):
        for part in (0, 1):
            batch = _bisected(batch, at, part, fails)
    return batch


def _bisected(batch: Batch, at: int, part: int, fails: Callable[[Batch], bool]) -> Batch:
    def with_length(length: int) -> Batch:
        request = (batch[at][0], length) if part else (length, batch[at][1])
        return (*batch[:at], request, *batch[at + 1 :])

    passing, failing = part - 1, batch[at][part]  # a request adds at least one token
    while failing - passing > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if fails(with_length(middle)) else (middle, failing)
    return with_length(failing)
