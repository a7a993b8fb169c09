"""Everything that a run's stages found."""

from dataclasses import dataclass
from pathlib import Path

from maxparity.records.diagnosis import Diagnosis
from maxparity.records.evidence.checks import Isolated
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.kernels import KernelsResult
from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.records.results import (
    Accumulated,
    AgainstBaseline,
    Comparison,
    Health,
    Local,
    MaxCheck,
    Preflight,
    Validation,
)
from maxparity.records.sites import Match
from maxparity.records.tasks import TASKS
from maxparity.store.entries import Entry, Manifest


@dataclass(frozen=True)
class Layers:
    """One dump, compared with the reference."""

    folder: Path
    comparison: Comparison
    local: list[Local]
    accumulated: list[Accumulated]
    matches: list[Match]
    diagnosis: Diagnosis | None


@dataclass(frozen=True)
class RunResults:
    plan: Plan
    entries: dict[str, Entry]
    manifests: dict[str, Manifest]
    preflight: Preflight
    health: Health
    validation: Validation  # the last that ran
    probes: list[Probe]
    traced: Layers | None
    running: Layers | None  # of a PyTorch candidate, or of a model compiled with taps
    stepped: ServingResult | None  # the traced graph's decoding
    served: ServingResult | None  # the running model's decoding, and the server
    tokenizer: ServingResult | None
    checks: list[MaxCheck]
    baseline: AgainstBaseline | None
    isolated: Isolated | None
    own_decoding: ServingResult | None
    trace_notes: list[str]
    kernels: KernelsResult | None = None

    @property
    def generates(self) -> bool:
        return TASKS[self.plan.reference.model.task].generates

    def reused(self, stage: str) -> bool:
        return self.manifests[stage].run_id != self.plan.run_id

    @property
    def settled_taps(self) -> set[str]:
        """The traced graph's faults that the compiled model would show, and does not."""
        return set(self.running.comparison.overruled) if self.traced and self.running else set()

    @property
    def shown(self) -> Layers | None:
        """The compiled model's layers, unless only the traced graph shows the fault."""
        if self.traced and self.traced.diagnosis and self.running and not self.running.diagnosis:
            faults = {fault.tap for fault in self.traced.comparison.faults}
            return self.traced if faults - self.settled_taps else self.running
        return self.running or self.traced

    @property
    def comparison(self) -> Comparison | None:
        return self.shown.comparison if self.shown else None

    @property
    def local(self) -> list[Local]:
        return self.shown.local if self.shown else []

    @property
    def accumulated(self) -> list[Accumulated]:
        return self.shown.accumulated if self.shown else []

    @property
    def matches(self) -> list[Match]:
        return self.shown.matches if self.shown else []

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self.shown.diagnosis if self.shown else None

    @property
    def servings(self) -> tuple[ServingResult | None, ServingResult | None]:
        """Those of the traced graph and of the running model."""
        return self.stepped or self.tokenizer, self.served

    @property
    def is_judged(self) -> bool:
        """Without a noise floor, the errors are shown and nothing is concluded from them."""
        return not self.plan.candidate.unemulated
