"""Runs a port as if one of its statements, or of MAX's, were edited.

It happens in this process: a new one takes seconds to import MAX, and a fork lacks MAX's threads.
"""

import gc
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType

from maxparity.candidate.max_pipeline.internals import forget_configs, forget_ports
from maxparity.patching import Patches
from maxparity.records.evidence.edits import TextEdit
from maxparity.records.plan import Port


class Editor:
    """Edit only after a first build, which imports all that the port needs."""

    def __init__(self, port: Port | None) -> None:
        self._port = port
        self._functions: dict[tuple[str, str, int], list[FunctionType]] = defaultdict(list)

    def edited(self, edit: TextEdit) -> AbstractContextManager[None]:
        """The first call can take seconds, so a trial's time starts after it."""
        if not self._functions:
            gc.unfreeze()  # or it lists nothing that the worker imported at its start
            gc.collect()  # or what an earlier search left would be frozen for good
            for found in gc.get_objects():
                if type(found) is FunctionType:
                    self._functions[_place(found.__code__)].append(found)
            gc.freeze()
        return self._edited(edit)

    @contextmanager
    def _edited(self, edit: TextEdit) -> Iterator[None]:
        module = compile(edit.applied(), edit.path, "exec", dont_inherit=True)
        with Patches() as patches:
            forget_configs()
            patches.callback(forget_configs)
            if edit.function:
                place = (str(edit.path), *edit.function)
                code = next(code for code in _codes_in(module) if _place(code) == place)
                for function in self._functions[place]:
                    patches.callback(setattr, function, "__code__", function.__code__)
                    function.__code__ = code
            else:
                self._import_again(module, patches)
            yield

    def _import_again(self, module: CodeType, patches: Patches) -> None:
        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            return module if loader.path == module.co_filename else plain(loader, name)

        def put_back() -> None:
            for name in modules_of(self._port):
                del sys.modules[name]
            sys.modules.update(before)
            forget_ports()

        before = {name: sys.modules.pop(name) for name in modules_of(self._port)}
        patches.callback(put_back)
        patches.set(sys, "path", list(sys.path))  # MAX adds the port's folder each time
        plain = SourceFileLoader.get_code
        patches.set(SourceFileLoader, "get_code", get_code)
        forget_ports()


def modules_of(port: Port | None) -> dict[str, ModuleType]:
    """Give those that are imported, by name. A port that is installed loads from its source."""
    homes = (port.snapshot.parent, port.source) if port else ()
    loaded = ((name, module) for name, module in sys.modules.copy().items() if module)
    files = ((name, own, f"{vars(own).get('__file__')}{os.sep}") for name, own in loaded)
    starts = tuple(f"{home}{os.sep}" for home in homes)
    return {name: own for name, own, file in files if file.startswith(starts)}


def _place(code: CodeType) -> tuple[str, str, int]:
    return code.co_filename, code.co_name, code.co_firstlineno


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _codes_in(inner)
