"""One case of a run, and its receipts.

Snakemake never owns the store. Its rules output empty receipts named by key, and a receipt
exists only while its entry is whole, so Snakemake starts exactly the stages that are stale.
"""

from pathlib import Path

from maxparity.errors import DamagedEntryError
from maxparity.pipeline.build import is_current
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Pending, Route
from maxparity.pipeline.workers.processes import say
from maxparity.pipeline.workflow.folder import JobError, RunFolder


class Case:
    def __init__(self, folder: RunFolder, receipts: Path) -> None:
        self.folder, self._receipts = folder, receipts
        plan = folder.read_plan()
        self.route = Route(plan, lambda stage: self.receipt(stage).exists())
        self.early = (
            ["dump_reference"] if plan.on_cluster and plan.goal != "config_sweep" else []
        )  # before the gate
        self._warned: set[str] = set()

    def receipt(self, stage: str) -> Path:
        return self._receipts / f"{stage}-{self.route.key(stage)}"

    def stages(self) -> list[str]:
        """List the stages that the run is known to take."""
        return list(dict.fromkeys([*self.route.known(), *self.early]))

    def has_key(self, stage: str, key: str) -> bool:
        try:
            return self.route.key(stage) == key
        except Pending:
            return False

    def settle(self) -> None:
        """Write a receipt for each stage that the store already holds."""
        while found := [stage for stage in self.stages() if self._lacks_only_its_receipt(stage)]:
            for stage in found:
                self.receipt(stage).touch()

    def error(self) -> JobError | None:
        receipts = [*map(self.receipt, self.stages()), self.folder.last_words]
        return next(filter(None, map(JobError.read, receipts)), None)

    def _lacks_only_its_receipt(self, stage: str) -> bool:
        route = self.route
        if self.receipt(stage).exists() or not route.is_ready(stage):
            return False
        try:
            return not STAGES[stage].steps or is_current(route.entry(stage), route.submitted)
        except DamagedEntryError as error:
            if stage not in self._warned:
                self._warned.add(stage)
                say(stage, f"{error} It will be rebuilt.")
            return False
