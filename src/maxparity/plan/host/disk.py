"""Estimates the size of a dump, and refuses one that will not fit."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from maxparity.errors import InputError
from maxparity.records.plan import Sizes


def dump_bytes(sizes: Sizes, rows: Iterable[tuple[int, int]], is_reference: bool) -> int:
    """Count a transformer block's distinct taps. The candidate also has those inside sublayers.

    `rows` has each probe's tokens, and how many of them are kept at every tap.
    """
    whole = 3 * sizes.hidden  # around the token mixer, and after the block
    sampled = 3 * sizes.hidden + (0 if is_reference else 4 * sizes.hidden + sizes.intermediate)
    values = 0
    for tokens, kept in rows:
        values += sizes.layers * (tokens * whole + kept * sampled) + kept * sizes.vocabulary
    sketches = 8 * sizes.layers * (11 * sizes.hidden + 3 * sizes.intermediate)
    return 4 * (values + sketches + 16 * sizes.vocabulary)


def require_room(store: Path, needed: int) -> None:
    free = shutil.disk_usage(store).free
    if needed > free:
        raise InputError(
            f"The dumps need about {needed / 1e9:.2g} GB, and the disk of {store} has "
            f"{free / 1e9:.2g} GB free. Run `maxparity gc`, give fewer prompts, or set 'store' to "
            "another disk."
        )
