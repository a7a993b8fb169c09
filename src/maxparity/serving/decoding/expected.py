"""The logits that a stepped model should give, and the limits that they are held to."""

from pathlib import Path

import numpy as np

from maxparity.compare.match.sides import ReferenceDump
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.compare.measure.sightings import Reroute
from maxparity.records.base import Arithmetic
from maxparity.records.serving import Request
from maxparity.records.taps import LOGITS, THINNED, thinned
from maxparity.serving.decoding.scenarios import FULL
from maxparity.store.dumps.tensors import Array, Dump
from maxparity.store.layout import STEPPED_LOGITS, TENSORS


def path_of(request: Request) -> str:
    """Name the way by which a request reaches its positions."""
    return f"{request.probe}, {request.prompt} in chunks of {request.chunk}"


class Expected:
    def __init__(self, dump: Path, stepped: Path, arithmetic: Arithmetic, reroute: Reroute) -> None:
        """Take the folders of dump_reference and step_reference."""
        self._whole = ReferenceDump(dump, arithmetic)
        self._end = ReferenceDump(stepped, arithmetic) if (stepped / TENSORS).exists() else None
        folder = stepped / STEPPED_LOGITS
        self._stepped = Dump(folder) if folder.exists() else None
        probes = self._whole.tensors.probes
        self.reroute = reroute if self._whole.flips else None
        # Of the other probes, the reference has only the last rows.
        self.whole = [p for p in probes if not self._whole.tensors.slot(p, LOGITS).start]
        self.vocabulary = self._whole.tensors.slot(probes[0], LOGITS).width
        self.ceiling = LOCAL_RULES[arithmetic].ceiling

    @property
    def depends_on_path(self) -> bool:
        """Say whether the reference's own cached decoding differs from its whole prefill."""
        return self._stepped is not None

    def rows(self, request: Request, position: int) -> list[Array]:
        """Return each row that is right there. There are none where the reference is unknown."""
        dump = self._end if request.probe == FULL else self._whole
        whole = dump.logits_at(request.probe, position) if dump else None
        if self._stepped is None:
            return [] if whole is None else [whole]
        own = self._stepped.row(path_of(request), f"at {position}", position)
        return [] if own is None else [row for row in (own, whole) if row is not None]

    def columns(self, right: Array) -> slice:
        """Say which of a candidate's logits a row from `rows` holds."""
        return thinned(self.vocabulary) if len(right) < self.vocabulary else slice(len(right))

    def limits(self, places: list[tuple[str, int]], errors: Array) -> Array:
        limits = self._whole.limits(LOGITS, places, errors)
        if self._end:
            at_end = [probe == FULL for probe, _ in places]
            widest = max(map(self._end.widest_limit, (LOGITS, THINNED)))
            limits[at_end] = np.maximum(limits[at_end], widest)
        return limits

    def widest_limit(self, probe: str, tap: str) -> float:
        dumps = [self._whole, *([self._end] if self._end and probe == FULL else [])]
        return max(dump.widest_limit(tap) for dump in dumps)

    def tap(self, probe: str, tap: str, position: int) -> Array | None:
        dump = self._end if probe == FULL else self._whole
        return dump.tensors.row(probe, tap, position) if dump else None
