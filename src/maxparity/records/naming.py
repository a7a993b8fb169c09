"""Short names for many sites."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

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
