"""The positions that a long context is checked at, and the requests that get there.

A request runs a few tokens at each, and skips those between. Both sides take the keys and values of
a skipped token to be zero, and carry any recurrent state over.
"""

from collections.abc import Iterable

from maxparity.records.long_context import Span

OPENING = Span(start=0, stop=8)
# The probes have passed this position without a skip, so a difference there may be the skip's.
NEAR = 128


def crossed(named: Iterable[int], length: int) -> list[int]:
    """List each power of two and each named length, and then the last place that fits."""
    last = length - 3  # MAX runs no token at the last position, which only its answer takes
    powers = (2**power for power in range(length.bit_length()))
    return [*sorted({n for n in (*powers, *named) if NEAR <= n < last}), last]


def requests_across(boundaries: list[int], in_chunks: bool, in_steps: bool) -> list[list[Span]]:
    """A chunk has two tokens on each side of its boundary. A step is at the last of those."""
    chunks = [OPENING]
    for boundary in boundaries:
        chunks.append(Span(start=max(boundary - 2, chunks[-1].stop), stop=boundary + 2))
    steps = [OPENING, *(Span(start=n + 1, stop=n + 2, is_step=True) for n in boundaries)]
    return [spans for spans, is_wanted in ((chunks, in_chunks), (steps, in_steps)) if is_wanted]
