"""What every search on the reference's side is given."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import Sides
from maxparity.diagnose.gaps import Gaps
from maxparity.diagnose.lines import Lines
from maxparity.diagnose.skipping import Skipped
from maxparity.records.graph import OwnKernel, Trace
from maxparity.records.plan import Candidate
from maxparity.records.results import Comparison, Local
from maxparity.reference.replay.evaluations import Evaluations
from maxparity.reference.replay.isolated import Replay
from maxparity.store.layout import LOCAL_TOKENS
from maxparity.store.tables import read_result


@dataclass(frozen=True)
class FaultyRun:
    candidate: Candidate
    evaluations: Evaluations
    compared: Path  # the entry of compare
    traced: Path | None  # the dump of the candidate's traced graph, if it has one
    skipped: Skipped = field(default_factory=Skipped)

    @property
    def sides(self) -> Sides:
        return self.evaluations.first.sides

    @property
    def replay(self) -> Replay:
        return self.evaluations.first.replay

    @property
    def is_traced(self) -> bool:
        """Say whether the faults are those of the traced graph, and not of the compiled one."""
        return self.evaluations.cones is not None

    @cached_property
    def comparison(self) -> Comparison:
        return read_result(self.compared, Comparison)

    @cached_property
    def exact_faults(self) -> dict[str, Local]:
        """By tap, those that show when one sublayer runs alone in float32."""
        return {f.tap: f for f in self.comparison.faults if not (f.is_declared or f.is_apart)}

    @cached_property
    def tokens(self) -> pa.Table:
        """The error and the limit of each token at each tap."""
        return pq.read_table(self.compared / LOCAL_TOKENS)

    @cached_property
    def probes_by_tap(self) -> dict[str, set[str]]:
        """Those in which no earlier value was non-finite."""
        probes: dict[str, set[str]] = defaultdict(set)
        for row in self.tokens.group_by(["tap", "probe"]).aggregate([]).to_pylist():
            probes[row["tap"]].add(row["probe"])
        return probes

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(self.replay.runner.model.config.get_text_config().to_dict())

    @cached_property
    def kernels(self) -> list[OwnKernel]:
        return read_result(self.traced, Trace).kernels if self.traced and self.is_traced else []

    @cached_property
    def lines(self) -> Lines | None:
        if self.traced is None:
            return None
        cones = self.evaluations.cones or Cones(self.traced, self.sides.replayed)
        return Lines(self.traced, cones, self.sides)

    @cached_property
    def gaps(self) -> Gaps | None:
        return Gaps(self.lines) if self.lines else None
