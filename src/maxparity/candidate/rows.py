"""Turns the values of one execution into named [tokens, width] tensors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from maxparity.store.tensors import Array


def token_rows(
    values: Iterable[tuple[str, Array]], tokens: int
) -> Iterator[tuple[str, Array, int]]:
    """Yield each tap's name, rows and first position.

    A head often runs twice, on the last token and on all of them: the full call is kept.
    Further full calls of one module are named `<module>#2` and so on.
    """
    full: dict[str, list[Array]] = defaultdict(list)
    last: dict[str, Array] = {}
    order: dict[str, None] = {}
    for tap, value in values:
        if value.ndim > 2 and value.shape[:2] == (1, tokens):
            value = value[0]  # a batch axis
        if value.ndim == 0 or value.size == 0:
            continue
        if len(value) % tokens == 0:  # a multiple when heads are folded into the rows
            full[tap].append(value.reshape(tokens, -1))
        elif len(value) == 1:
            last[tap] = value.reshape(1, -1)
        order[tap] = None
    for tap in order:
        module, end = tap.rsplit(":", 1)
        for call, rows in enumerate(full[tap], start=1):
            yield (tap if call == 1 else f"{module}#{call}:{end}"), rows, 0
        if not full[tap] and tap in last:
            yield tap, last[tap], tokens - 1
