"""What a step is given."""

from pathlib import Path

from maxparity.records.base import Record
from maxparity.records.plan import Candidate, Plan
from maxparity.records.probes import Probe
from maxparity.store.layout import PROBES, REPEAT
from maxparity.store.tables import read_records


class Job(Record):
    plan: Plan
    folder: Path  # becomes the entry
    scratch: Path  # shared by the stage's steps, then removed
    entries: dict[str, Path]  # earlier stages

    @property
    def probes(self) -> list[Probe]:
        return read_records(self.entries["check_reference"] / PROBES, Probe)

    @property
    def control_probes(self) -> list[Probe]:
        return read_records(self.folder / PROBES, Probe)

    @property
    def control(self) -> Candidate:
        """The control model on the candidate's runtime, with nothing of the user's."""
        plan = self.plan
        stock: dict[str, object] = {"port": None, "max_args": {}, "attention": None}
        return plan.candidate.model_copy(
            update={**stock, "model": plan.control, "max_length": plan.control_max_length}
        )

    @property
    def widened(self) -> Path:
        """Where a float32 copy of the checkpoint lies, if MAX needed one."""
        return self.scratch / "float32"


def with_repeat(probes: list[Probe]) -> list[tuple[str, Probe]]:
    """Name the runs of a dump. The first probe runs again, to expose races and stale state."""
    return [*((probe.name, probe) for probe in probes), (REPEAT, probes[0])]
