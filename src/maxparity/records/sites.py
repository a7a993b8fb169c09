"""Sites, their names, and the points at which the two sides are compared."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

from maxparity.records.base import Record
from maxparity.records.taps import Tap

# outer: the embedding, final norm and head. sublayer: a block's child. inner: anything deeper.
Level = Literal["outer", "block", "sublayer", "inner"]

SPAN = " to "  # between the first and the last of several modules


class Site(Record):
    name: str
    level: Level
    parent: str | None
    has_weights: bool
    experts: int = 0  # how many it routes among


class Point(Record):
    """A tap of the reference, the candidate's tap that matches it, and who computed it."""

    tap: str
    source: str
    first_column: int = 0  # above 0 for a later part of a fused projection
    width: int
    site: str
    glue: bool = False
    untapped: list[str] = []  # modules outside the site that also ran since the previous point


class Match(Record):
    """How a module of the reference was found in the candidate."""

    reference: str
    candidate: str
    how: Literal["map", "name", "weights", "order"]

    @property
    def is_span(self) -> bool:
        """Say whether several of the candidate's modules stand for it."""
        return SPAN in self.candidate


def module_of(tap: str) -> str:
    """Return `layers.0.mlp` for `layers.0.mlp:out` and for `layers.0.mlp#2:in`."""
    return Tap.parse(tap).site


_INDEX = re.compile(r"(?<=\.)\d+(?=\.|$)")


def family(site: str) -> str:
    """Return `layers.*.mlp` for `layers.3.mlp`."""
    return _INDEX.sub("*", site, count=1)


def name_sites(sites: Iterable[str]) -> str:
    """Return `layers.0-2,7.mlp, norm` for those five sites."""
    families: dict[str, set[int]] = defaultdict(set)
    for site in sites:
        families[family(site)].update(map(int, _INDEX.findall(site)[:1]))
    return ", ".join(name.replace("*", _ranges(sorted(at)), 1) for name, at in families.items())


def _ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def overlap(a: str, b: str) -> bool:
    """Say whether two sites are one, or one holds the other."""
    return f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.")


def is_block(module: str) -> bool:
    return module.rpartition(".")[2].isdigit()


def depth_in_block(module: str) -> int:
    """Return 1 for a sublayer, and 0 for a block or a module outside any."""
    parts = module.split(".")
    return next((len(parts) - 1 - at for at, part in enumerate(parts) if part.isdigit()), 0)


# A fused projection -> the reference's projections, in the order of its columns.
FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
