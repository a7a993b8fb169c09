"""Plays requests that skip most of their positions, and stores what each pass computed."""

import logging
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from maxparity.candidate.interface import Runner
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.long_context import ANGLES, Played, Span
from maxparity.store.dumps.tensors import Array, DumpWriter

_log = logging.getLogger(__name__)


@dataclass
class Watched:
    """What one pass showed besides its taps."""

    angles: list[Array] = field(default_factory=list)  # each is [tokens, frequencies]
    inputs: set[tuple[object, str]] = field(default_factory=set)  # each right one, and what it is


class Skipper(Protocol):
    """A candidate whose requests can skip positions."""

    @property
    def runner(self) -> Runner: ...

    def skip(self, handle: Any, ids: Sequence[int], position: int) -> None:
        """Go on at that position, as if the tokens before it had left zeros in the cache."""

    def watching(self, ids: Sequence[int], spans: list[Span]) -> AbstractContextManager[Watched]:
        """Watch the pass of the last span, in a request that has run only those."""


def play_far(
    skipper: Skipper, ids: list[int], spans: list[Span], taps: Collection[str], writer: DumpWriter
) -> Iterator[Played]:
    """The first input that was right after the first skip, and no longer is, is the wrong one."""
    runner, rows = skipper.runner, dict[str, Array]()
    runner.visit = lambda tap, values: rows.update({tap.name: values})
    handle = runner.open(ids[: spans[0].stop if spans[-1].is_step else spans[-1].stop])
    right: set[tuple[object, str]] = set()
    for at, span in enumerate(spans):
        rows.clear()
        watched, raised = Watched(), None
        try:
            if at:
                skipper.skip(handle, ids, span.start)
            with skipper.watching(ids, spans[: at + 1]) as watched:
                runner.forward([handle], span.stop - span.start)
            runner.advance(handle, ids[span.stop])
            _store(writer, span, {tap: rows[tap] for tap in taps if tap in rows}, watched)
        except Exception as error:  # the port's own failure at that position is a result
            raise_if_out_of_memory()
            _log.exception("The model raised in the %s", span.name)
            raised = traceback.format_exception_only(error)[-1].strip()[:400]
        right = watched.inputs if at == 1 else right
        wrong = min((what for _, what in right - watched.inputs), default=None)
        if right and not watched.inputs:
            wrong = "inputs"
        yield Played(span=span, wrong_input=wrong, raised=raised)
        if raised:
            break
    runner.close(handle)


def _store(writer: DumpWriter, span: Span, taps: dict[str, Array], watched: Watched) -> None:
    tokens = span.stop - span.start
    if any(len(rows) > tokens for rows in taps.values()):
        raise ValueError("It runs earlier tokens again, so it cannot skip any.")
    for tap, rows in taps.items():
        writer.add(span.name, tap, rows, span.stop - len(rows))
    if tables := {table.tobytes(): table for table in watched.angles if len(table) == tokens}:
        writer.add(span.name, ANGLES, np.concatenate(list(tables.values()), 1), span.start)
