"""Sees which modules, files and environment variables the user's code really uses in a step."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec, source_from_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from maxparity.plan.reads import VARIABLE

# What these do is theirs and not the user's, even when the user's code calls them.
_FRAMEWORKS = ("maxparity", "max", "mojo", "transformers", "huggingface_hub")
_VERSIONED = (*_FRAMEWORKS, "torch", "numpy")  # keys hold their versions or their sources
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<")
_listeners: list[Callable[[str, int], None]] = []


@contextmanager
def watching(covered: list[Path]) -> Iterator[set[str]]:
    """Collect paths, and variables' names. Files under `covered` are in the keys already."""
    read: set[str] = set()
    written: set[str] = set()
    lookup = type(os.environ).__getitem__

    def on_open(path: str, flags: int) -> None:
        if _is_users(through_libraries=True):
            (written if flags & (os.O_WRONLY | os.O_RDWR) else read).add(path)

    def get_variable(environment: Any, name: Any) -> Any:
        if _is_users(through_libraries=False):
            read.add(VARIABLE + os.fsdecode(name))
        return lookup(environment, name)

    _listen()
    _folders(_FRAMEWORKS)  # found now, since finding them opens files
    _listeners.append(on_open)
    found: set[str] = set()
    try:
        with patch.object(type(os.environ), "__getitem__", get_variable):
            yield found
    finally:
        _listeners.remove(on_open)
    modules = [vars(m).get("__file__") for m in list(sys.modules.values()) if inspect.ismodule(m)]
    read |= {file for file in modules if file and os.path.isfile(file) and not _is_library(file)}
    roots = (*_folders(_VERSIONED), *(f"{f}{os.sep}" for f in covered), "/proc/", "/sys/", "/dev/")
    files = map(_source, read - written)
    found |= {f for f in files if not os.path.abspath(f).startswith(roots) and not _is_standard(f)}


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so a process gets only one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            for listener in _listeners:
                listener(os.fsdecode(arguments[0]), arguments[2])

    sys.addaudithook(hook)


def _is_users(through_libraries: bool) -> bool:
    """Say whether the nearest caller, other than a library's code, is the user's."""
    for file in _callers():
        if file.startswith(_folders(_FRAMEWORKS)):
            return False
        if not _is_standard(file) and not (through_libraries and _is_library(file)):
            return not _is_library(file)
    return False


def _callers() -> Iterator[str]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_filename != __file__:
            yield frame.f_code.co_filename


def _is_library(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _is_standard(file: str) -> bool:
    return file.startswith(_STANDARD) and not _is_library(file)


def _source(path: str) -> str:
    with suppress(ValueError):
        return source_from_cache(path) if path.endswith(".pyc") else path
    return path


@cache
def _folders(packages: tuple[str, ...]) -> tuple[str, ...]:
    specs = filter(None, map(find_spec, packages))
    return tuple(f"{f}{os.sep}" for spec in specs for f in spec.submodule_search_locations or ())
