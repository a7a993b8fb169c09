"""Lists the first few of many numbers."""

from collections.abc import Sequence

from maxparity.store.dumps.tensors import Array

SHOWN = 6


def listed(numbers: Sequence[int] | Array) -> str:
    first = ", ".join(map(str, numbers[:SHOWN]))
    return f"{first} and more" if len(numbers) > SHOWN else first
