"""Notices when the adapter's names are not the graph's. MAX may bind zeros and say nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import SequenceMatcher
from typing import Any

from max.experimental.nn import Module as ModuleV3
from max.nn.layer import Module

from maxparity.compare.match.identify import layer_of
from maxparity.errors import InputError
from maxparity.patching import Patches
from maxparity.records.sites import family, name_sites

Shapes = Mapping[str, tuple[int, ...]]
SHOWN = 6  # kinds of name, in each list


class WeightNames:
    def __init__(self) -> None:
        self._wanted: dict[str, tuple[int, ...]] = {}
        self._given: dict[str, tuple[int, ...]] = {}

    def note(self, wanted: Shapes, given: Mapping[str, Any]) -> None:
        self._wanted |= wanted
        self._given |= _shapes(given)

    @contextmanager
    def watching(self) -> Iterator[None]:
        def noting_load(module: Any, state_dict: Any, **options: Any) -> None:
            self.note(_shapes(module.raw_state_dict()), state_dict)
            if options.get("strict", True):
                self.refuse(even_unpaired=True)
            load(module, state_dict, **options)

        def noting_compile(module: Any, *args: Any, **options: Any) -> Any:
            if options.get("weights") is not None:
                self.note(_shapes(dict(module.parameters)), options["weights"])
                self.refuse(even_unpaired=True)
            return compile_v3(module, *args, **options)

        with Patches() as patches:
            load = patches.set(Module, "load_state_dict", noting_load)
            compile_v3 = patches.set(ModuleV3, "compile", noting_compile)
            yield

    def refuse(self, even_unpaired: bool = False) -> None:
        """A weight that is only missing leaves a model that runs, and whose fault can be shown."""
        missing = [name for name in self._wanted if name not in self._given]
        unused = [name for name in self._given if name not in self._wanted]
        pairs = self._pairs(missing, unused)
        if not pairs and not (missing and even_unpaired):
            return
        lines = [
            "The weight adapter's names do not match the graph's weights.",
            f"The graph needs, and was not given: {_listed(missing)}",
            f"The adapter gives, and the graph does not use: {_listed(unused)}",
            *(f"Likely the same: {given} -> {wanted}" for wanted, given in pairs[:SHOWN]),
            "Rename them in the weight adapter, or name the layers as the adapter does.",
        ]
        raise InputError("\n".join(lines))

    def _pairs(self, missing: list[str], unused: list[str]) -> list[tuple[str, str]]:
        """Pair one name of each kind with the most alike of the same shape and layer."""
        pairs = []
        for wanted in {family(name): name for name in reversed(missing)}.values():
            size, layer = sorted(self._wanted[wanted]), layer_of(wanted)
            fitting = [n for n in unused if sorted(self._given[n]) == size and layer_of(n) == layer]
            if fitting:
                likeness = {name: SequenceMatcher(None, wanted, name).ratio() for name in fitting}
                pairs.append((wanted, max(fitting, key=likeness.__getitem__)))
        return pairs[::-1]


def _shapes(weights: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    shapes = {name: getattr(weight, "shape", ()) for name, weight in weights.items()}
    return {name: tuple(map(int, getattr(s, "static_dims", s))) for name, s in shapes.items()}


def _listed(names: list[str]) -> str:
    kinds = list(dict.fromkeys(map(family, names)))
    shown = name_sites(name for name in names if family(name) in kinds[:SHOWN]) or "nothing"
    return shown + (f", and {len(kinds) - SHOWN} more kinds" if len(kinds) > SHOWN else "")
