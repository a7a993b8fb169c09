"""Gives each op, as it is traced, its module, its line and the numbers that were written for it."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from max import mlir
from max.experimental.nn import Module as ModuleV3
from max.graph import graph as graph_module
from max.nn.layer import Layer, Module

from maxparity.candidate.traced.tracing.sources import Sources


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
        # MAX's own source tracebacks cannot be read back, so its private function is replaced.
        locate, init = graph_module._location, Module.__init__
        constant = importlib.import_module("max.graph.ops.constant")
        measure = constant.shape  # its first call with a literal, before the numbers are cut

        def noting_literal(literal: Any) -> Any:
            shape, self._literal = measure(literal), literal
            return shape

        def noting_building(module: Any, *args: Any, **kwargs: Any) -> None:
            self._sources.note_building(module)
            init(module, *args, **kwargs)

        with ExitStack() as stack:
            for name, module in list(sys.modules.items()):
                if name.startswith("max.") and vars(module).get("_location") is locate:
                    stack.enter_context(patch.object(module, "_location", self._next))
            stack.enter_context(patch.object(constant, "shape", noting_literal))
            stack.enter_context(patch.object(Module, "__init__", noting_building))
            yield

    def _next(self, *_: Any, **__: Any) -> Any:
        module = _running_module()
        self._found.append(Location(module, self._sources.here(module), self._literal))
        self._literal = None
        return mlir.Location.name(str(len(self._found) - 1))


def _running_module() -> Any:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        is_method = code.co_varnames[:1] == ("self",) and "max/graph/" not in code.co_filename
        if is_method and isinstance(owner := frame.f_locals.get("self"), Layer | ModuleV3):
            return owner
    return None
