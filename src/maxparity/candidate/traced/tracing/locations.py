"""Gives each op, as it is traced, its module, its line and the numbers that were written for it."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from max import mlir
from max.experimental.nn import Module as ModuleV3
from max.nn.layer import Layer, Module

from maxparity.candidate.max_pipeline.internals import LOCATE_OP
from maxparity.candidate.traced.tracing.sources import Sources
from maxparity.patching import Patches
from maxparity.stacks import callers


@dataclass(frozen=True)
class Location:
    module: Any
    source: int
    written: Any  # the literal of a constant


class Locations:
    """An op's location in MAX's language is only its number here."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._found: list[Location] = []
        self._literal: Any = None

    def __getitem__(self, location: Any) -> Location:
        number = str(location).removeprefix('loc("').removesuffix('")')
        if not number.isdigit():
            return Location(None, self._sources.number(()), None)
        return self._found[int(number)]

    @contextmanager
    def watching(self) -> Iterator[None]:
        constant = importlib.import_module("max.graph.ops.constant")

        def noting_literal(literal: Any) -> Any:
            """`constant` calls it first, before the numbers are cut."""
            shape, self._literal = measure(literal), literal
            return shape

        def noting_building(module: Any, *args: Any, **kwargs: Any) -> None:
            self._sources.note_building(module)
            init(module, *args, **kwargs)

        def noting_attribute(module: Any, name: str, value: Any) -> None:
            """A ModuleV3 need not call the constructor of its base."""
            if sys._getframe(1).f_code.co_name == "__init__":
                self._sources.note_building(module)
            assign(module, name, value)

        with Patches() as patches:
            # MAX's own source tracebacks cannot be read back.
            locate = getattr(*LOCATE_OP)
            patches.set_imported(
                LOCATE_OP[1], locate, self._next, lambda p, _: p.startswith("max.")
            )
            measure = patches.set(constant, "shape", noting_literal)
            init = patches.set(Module, "__init__", noting_building)
            assign = patches.set(ModuleV3, "__setattr__", noting_attribute)
            yield

    def _next(self, *_: Any, **__: Any) -> Any:
        module = _running_module()
        self._found.append(Location(module, self._sources.here(module), self._literal))
        self._literal = None
        return mlir.Location.name(str(len(self._found) - 1))


def _running_module() -> Any:
    for frame in callers():
        code = frame.f_code
        is_method = code.co_varnames[:1] == ("self",) and "max/graph/" not in code.co_filename
        if is_method and isinstance(owner := frame.f_locals.get("self"), Layer | ModuleV3):
            return owner
    return None
