"""What a step is given."""

from pathlib import Path

from maxparity.pipeline.steps.reference_process import Rerouter
from maxparity.records.base import Arithmetic, Record, RunnerName
from maxparity.records.plan import Candidate, ModelFiles, Plan
from maxparity.records.probes import Probe
from maxparity.records.results import Preflight
from maxparity.serving.decoding.expected import Expected
from maxparity.store.layout import PROBES, REPEAT, SERVER_PROBES
from maxparity.store.tables import read_records, read_result


class Job(Record):
    plan: Plan
    folder: Path  # becomes the entry
    scratch: Path  # shared by the stage's steps, then removed
    entries: dict[str, Path]  # earlier stages
    runner: RunnerName = "compiled"
    stage: str = ""

    @property
    def probes(self) -> list[Probe]:
        return read_records(self.entries["check_reference"] / PROBES, Probe)

    @property
    def server_probes(self) -> list[Probe]:
        more = read_records(self.entries["check_reference"] / SERVER_PROBES, Probe)
        return [probe for probe in self.probes if not probe.prompt.ids] + more

    @property
    def control_probes(self) -> list[Probe]:
        return read_records(self.folder / PROBES, Probe)

    def expected(
        self, arithmetic: Arithmetic | None = None, stepped: Path | None = None
    ) -> Expected:
        """Open what a stepped model should give, with the limits of that arithmetic."""
        folders = self.entries["dump_reference"], stepped or self.entries["step_reference"]
        return Expected(*folders, arithmetic or self.plan.candidate.arithmetic, self.reroute)

    @property
    def reroute(self) -> Rerouter:
        return Rerouter(self.plan, self.entries["dump_reference"], self.entries.get("dump_max"))

    @property
    def control(self) -> Candidate:
        """The control model on the candidate's runtime, with nothing of the user's."""
        candidate, model = self.plan.candidate, self.plan.control_for(self.runner)
        encoding = candidate.plain_encoding
        model = model or ModelFiles.model_validate_json(self.seeded_control.read_bytes())
        stock: dict[str, object] = {"port": None, "max_args": {}, "attention": None}
        stock |= {"encoding": encoding, "quantisation": None}
        return candidate.model_copy(
            update={**stock, "model": model, "max_length": model.default_max_length}
        )

    @property
    def control_with_api(self) -> Candidate:
        """The control, built with the module API that the candidate uses."""
        if self.runner == "torch":
            return self.control
        is_v3 = read_result(self.entries["preflight"], Preflight).module_api == "ModuleV3"
        return self.control.model_copy(update={"max_args": {"prefer_module_v3": is_v3}})

    @property
    def control_with_flags(self) -> Candidate:
        """The control with the user's options, less those that name files of the user's model."""
        candidate = self.plan.candidate
        flags = {k: v for k, v in candidate.max_args.items() if k not in candidate.max_arg_files}
        if read_result(self.entries["preflight"], Preflight).module_api == "ModuleV3":
            flags["prefer_module_v3"] = True
        control = self.control
        longest = control.model.max_positions or candidate.max_length
        flags.pop("kv_cache_format", None)
        # Its usual length will do for a shorter one, and saves a compile.
        flags["max_length"] = min(max(candidate.max_length, control.max_length), longest)
        return control.model_copy(update={"max_args": flags, "max_length": flags["max_length"]})

    @property
    def seeded_control(self) -> Path:
        """The record of the seeded control, which the first step of a stage writes beside it."""
        return self.scratch / "control.json"

    @property
    def widened(self) -> Path:
        """Where a float32 copy of the checkpoint lies, if MAX needed one."""
        return self.scratch / "float32"

    @property
    def widened_control(self) -> Path:
        return self.scratch / "float32-control"


def with_repeat(probes: list[Probe]) -> list[tuple[str, Probe]]:
    """Name the runs of a dump. The first probe runs again, to expose races and stale state."""
    return [*((probe.name, probe) for probe in probes), (REPEAT, probes[0])]
