"""Failures that are shown as a message and not as a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class MaxparityError(Exception):
    """The message says what happened and what to do next."""


class InputError(MaxparityError):
    """The settings, model, port or files cannot work as given."""


class StageError(MaxparityError):
    """A stage crashed. Nothing was stored for it."""


class OutOfMemory(StageError):
    """A stage crashed for want of the host's memory."""


class DamagedEntryError(MaxparityError):
    """A file in the store differs from its manifest."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or nothing."""
    near = get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""
