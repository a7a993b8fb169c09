"""What the checks of serving take from the earlier stages of a run."""

from dataclasses import dataclass
from pathlib import Path

from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.sightings import Reroute
from maxparity.records.base import Arithmetic, RunnerName
from maxparity.records.plan import Candidate, Plan
from maxparity.records.probes import Probe
from maxparity.records.results import Comparison, Health
from maxparity.serving.decoding.expected import Expected


@dataclass(frozen=True)
class ServingInputs:
    plan: Plan
    runner: RunnerName
    probes: list[Probe]
    server_probes: list[Probe]
    health: Health
    comparison: Comparison
    reference_dump: Path
    candidate_dump: Path
    stepped_reference: Path
    reroute: Reroute
    follows_traced_decoding: bool
    folder: Path  # of the stage's entry
    scratch: Path
    widened: Path  # where a float32 copy of the checkpoint lies, if MAX needed one
    widened_control: Path

    def expected(self, limits: Arithmetic) -> Expected:
        return Expected(self.reference_dump, self.stepped_reference, limits, self.reroute)

    def sides(self, limits: Arithmetic) -> Sides:
        return Sides(self.reference_dump, self.candidate_dump, limits, self.plan.alignment)

    @property
    def sharpest(self) -> Arithmetic:
        """The arithmetic whose limits the runner is held to first."""
        is_exact = self.runner == "traced" and not self.comparison.rounding
        return "float32" if is_exact else self.plan.candidate.arithmetic

    def has_other_weights(self, control: Candidate) -> bool:
        return control.model.files != self.plan.reference.model.files
