"""One case of a run, and its receipts.

Snakemake never owns the store. Its rules output empty receipts named by key, and a receipt
exists only while its entry is whole, so Snakemake starts exactly the stages that are stale.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from maxparity.errors import DamagedEntryError
from maxparity.plan.route import FORKS, Route
from maxparity.workflow.build import is_current
from maxparity.workflow.folder import JobError, RunFolder
from maxparity.workflow.processes import say


class Case:
    def __init__(self, folder: RunFolder, receipts: Path) -> None:
        self.folder, self._receipts = folder, receipts
        self.route = Route(folder.read_plan())
        self.early = ["dump_reference"] if self.route.plan.on_cluster else []  # before the gate
        self._warned: set[str] = set()

    def receipt(self, stage: str) -> Path:
        return self._receipts / f"{stage}-{self.route.key(stage)}"

    def stages(self) -> Iterator[str]:
        """Yield the stages whose keys are known by now."""
        return self.route.known_stages(
            lambda stage: self.route.entry(stage).path.exists() and self.receipt(stage).exists()
        )

    def has_key(self, stage: str, key: str) -> bool:
        try:
            return self.route.key(stage) == key
        except OSError:  # the stages that its key follows from have not run
            return False

    def settle(self) -> None:
        """Write a receipt for each stage that the store already holds."""
        for _ in range(2):  # on a cluster, the first stage needs the second
            for stage in chain(self.stages(), self.early):
                is_ready = all(self.receipt(name).exists() for name in self.route.needs(stage))
                if is_ready and not self.receipt(stage).exists() and self._is_stored(stage):
                    self.receipt(stage).touch()

    def error(self) -> JobError | None:
        receipts = [*map(self.receipt, [*self.stages(), *self.early]), self.folder.last_words]
        found = next((path for path in map(JobError.path, receipts) if path.exists()), None)
        return JobError.model_validate_json(found.read_bytes()) if found else None

    def _is_stored(self, stage: str) -> bool:
        try:
            return stage in FORKS or is_current(self.route.entry(stage), self.route.plan)
        except DamagedEntryError as error:
            if stage not in self._warned:
                self._warned.add(stage)
                say(stage, f"{error} It will be rebuilt.")
            return False
