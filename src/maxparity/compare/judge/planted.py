"""A dump with a known fault, to show that the comparison can fail."""

import numpy as np

from maxparity.compare.match.align import CandidateRows
from maxparity.records.sites import Point
from maxparity.store.dumps.tensors import Array


class PlantedRows(CandidateRows):
    """Reads the dump with one token of one tap scaled: a fault that cosine cannot see."""

    def __init__(self, rows: CandidateRows, point: Point, probe: str, factor: float) -> None:
        super().__init__(rows.dump)
        self.routing = rows.routing
        self._where, self._factor = (probe, point), factor

    def read(self, probe: str, point: Point) -> Array | None:
        rows = super().read(probe, point)
        if rows is not None and (probe, point) == self._where:
            rows = np.array(rows)
            rows[-1] *= self._factor
        return rows
