"""Failures that are shown as a message and not as a traceback."""

import errno
import re
import sys
from collections.abc import Iterable
from difflib import get_close_matches

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# PyTorch on a CPU and MAX raise a plain RuntimeError or ValueError, so only the message tells.
_NO_MEMORY = re.compile(
    r"out[ _]of[ _]memory|bad_alloc|(can't|cannot|could not|failed to|unable to) allocate", re.I
)


class MaxparityError(Exception):
    """The message says what happened and what to do next."""


class InputError(MaxparityError):
    """The settings, model, port or files cannot work as given."""


class StageError(MaxparityError):
    """A stage crashed. Nothing was stored for it."""


class OutOfMemory(StageError):
    """A stage crashed for want of the host's memory."""


class Stopped(MaxparityError):
    """A stage was cut short, by a signal or by a save under a watch."""


class DamagedEntryError(MaxparityError):
    """A file in the store differs from its manifest."""


def raise_if_out_of_memory() -> None:
    """Call it first in a broad `except`. A lack of memory is the host's, and never a result."""
    caught = error = sys.exception()
    while caught and error:
        if isinstance(error, MemoryError | OutOfMemory) or _NO_MEMORY.search(str(error)):
            raise caught
        error = error.__cause__


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or nothing."""
    near = get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""
