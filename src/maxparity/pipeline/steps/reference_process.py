"""Asks the reference, from a step that holds the candidate, to reproduce logits that are off.

The two may have different interpreters, so the reference gets a process of its own. That starts
at the first question, and ends with its connection.
"""

import logging
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property, lru_cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from weakref import finalize

from maxparity.compare.match.align import CandidateRows
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.sightings import Outcome, Sighting
from maxparity.errors import StageError
from maxparity.records.plan import Plan, Reference
from maxparity.store.layout import DECLARED, TENSORS


class Rerouter:
    def __init__(self, plan: Plan, reference_dump: Path, dump: Path | None) -> None:
        """The candidate's `dump` shows the experts that it takes on each probe."""
        self._plan, self._reference_dump, self._dump = plan, reference_dump, dump

    def __call__(self, probe: str, ids: list[int], sightings: Sequence[Sighting]) -> list[Outcome]:
        choices = self._candidate.chosen_experts(probe) if self._candidate else {}
        # MAX takes nearly all of a GPU's memory.
        reference = self._plan.reference.model_copy(update={"devices": "cpu"})
        connection = _process(reference.model_dump_json()).connection
        try:
            connection.send((self._plan.candidate.arithmetic, ids, sightings, choices))
            outcomes: list[Outcome] = connection.recv()
        except (EOFError, OSError):
            _process.cache_clear()
            raise StageError(
                "The reference's process ended while it tried other experts at near-ties. It runs "
                "beside the candidate, so the host needs memory for both."
            ) from None
        return outcomes

    @cached_property
    def _candidate(self) -> CandidateRows | None:
        if self._dump is None or not (self._dump / TENSORS).exists():
            return None
        dump = self._dump / DECLARED if (self._dump / DECLARED).exists() else self._dump
        plan = self._plan
        return Sides(
            self._reference_dump, dump, plan.candidate.arithmetic, plan.alignment
        ).candidate


class _Process:
    def __init__(self, reference: str) -> None:
        logging.info("Loading the reference, to try other experts at near-ties")
        self.connection, theirs = Pipe()
        python = Reference.model_validate_json(reference).environment.python
        with theirs:
            command = [str(python), "-P", "-m", __name__, str(theirs.fileno())]
            process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        finalize(self, _end, process, self.connection)
        self.connection.send(reference)


_process = lru_cache(maxsize=1)(_Process)


def _end(process: "subprocess.Popen[bytes]", connection: Connection) -> None:
    with process, connection:
        process.kill()


def _answer(connection: Connection) -> None:
    from maxparity.reference.replay.rerouting import reroute
    from maxparity.reference.runner import ReferenceModel

    model = ReferenceModel(Reference.model_validate_json(connection.recv()))
    while True:
        try:
            question = connection.recv()
        except EOFError:
            return
        connection.send(reroute(model, *question))


if __name__ == "__main__":
    _answer(Connection(int(sys.argv[1])))
