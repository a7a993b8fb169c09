"""The running Python stack, and its lines as their author knows them."""

import inspect
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType


def callers() -> Iterator[FrameType]:
    """Yield the frames that are running, the innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def text_at(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()[:300]


def from_package(file: str, homes: Iterable[str]) -> str:
    """Name a file from the nearest of those folders, or of those that Python imports from."""
    roots = [root for root in (*homes, *sys.path) if root and file.startswith(f"{root}{os.sep}")]
    return file[len(max(roots, key=len)) + 1 :] if roots else os.path.basename(file)
