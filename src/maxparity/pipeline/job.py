"""What a stage is given."""

from pathlib import Path

from maxparity.records.base import ModuleApi, Record, RunnerName
from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.records.results import Comparison, Health
from maxparity.records.tasks import TASKS
from maxparity.store.layout import PROBES, SERVER_PROBES
from maxparity.store.tables import read_records, read_result


class Job(Record):
    stage: str
    plan: Plan
    runner: RunnerName
    inputs: dict[str, Path]  # earlier entries, by the names that the protocol gives them
    folder: Path  # becomes the entry
    scratch: Path  # is removed when the stage ends
    module_api: ModuleApi | None = None  # the candidate's, once preflight has found it

    @property
    def health(self) -> Health:
        return read_result(self.inputs["probes"], Health)

    @property
    def probes(self) -> list[Probe]:
        return read_records(self.inputs["probes"] / PROBES, Probe)

    @property
    def server_probes(self) -> list[Probe]:
        more = read_records(self.inputs["probes"] / SERVER_PROBES, Probe)
        return [probe for probe in self.probes if not probe.prompt.ids] + more

    @property
    def dumps(self) -> tuple[Path, Path]:
        return self.inputs["reference"], self.inputs["candidate"]

    @property
    def comparison(self) -> Comparison:
        return read_result(self.inputs["comparison"], Comparison)

    @property
    def generates(self) -> bool:
        return TASKS[self.plan.candidate.model.task].generates

    @property
    def widened(self) -> Path:
        """Where a float32 copy of the checkpoint lies, if MAX needed one."""
        return self.scratch / "float32"

    @property
    def widened_control(self) -> Path:
        return self.scratch / "float32-control"
