"""One case of a run, and its receipts.

Snakemake never owns the store. A stage's rule outputs a receipt that is named by its key. An empty
one stands for a whole entry, so Snakemake starts exactly the stages that are stale. A stage that
fails leaves its error in the receipt: it is no failure of the job, which no retry would cure.
"""

from pathlib import Path
from typing import Literal

from maxparity.errors import DamagedEntryError, MaxparityError, StageError, Stopped
from maxparity.pipeline.build import is_current
from maxparity.pipeline.log import say
from maxparity.pipeline.route import Goal, Pending, Route
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.records.base import Record
from maxparity.records.plan import Plan


class JobError(Record):
    state: Literal["refused", "crashed", "unfinished"]
    message: str
    log: Path

    @classmethod
    def of(cls, error: MaxparityError | OSError, log: Path) -> "JobError":
        if isinstance(error, Stopped):
            return cls(state="unfinished", message=str(error), log=log)
        is_crash = isinstance(error, StageError)
        return cls(state="crashed" if is_crash else "refused", message=str(error), log=log)

    @classmethod
    def read(cls, path: Path) -> "JobError | None":
        text = path.read_bytes() if path.exists() else b""
        return cls.model_validate_json(text) if text else None


class Case:
    def __init__(self, plan: Plan, goal: Goal, receipts: Path) -> None:
        self.plan, self.goal, self._receipts = plan, goal, receipts
        self.folder = RunFolder(plan.out)
        self.route = Route(plan, goal.stages, self._has_succeeded)
        self._warned: set[str] = set()

    def receipt(self, stage: str) -> Path:
        return self._receipts / f"{stage}-{self.route.key(stage)}"

    def last_attempt(self, stage: str) -> Path:
        """Name the file with the error of a job that did fail, for a cluster to queue it again."""
        return self.receipt(stage).with_suffix(".error")

    def has_key(self, stage: str, key: str) -> bool:
        try:
            return self.route.key(stage) == key
        except Pending:
            return False

    def wanted(self) -> list[str]:
        """List the stages that the run is known to take. After an error, no further one is."""
        stages = self.route.stages()
        return list(filter(self.route.is_ready, stages)) if self.error() else stages

    def settle(self) -> None:
        """Write a receipt for each stage that the store already holds."""
        while found := list(filter(self._lacks_only_its_receipt, self.route.stages())):
            for stage in found:
                self.receipt(stage).touch()

    def error(self) -> JobError | None:
        return _first_error([*map(self.receipt, self.route.stages()), self.folder.report_error])

    def last_error(self) -> JobError | None:
        """Return why a run that has ended has no result."""
        return self.error() or _first_error(list(map(self.last_attempt, self.route.stages())))

    def _has_succeeded(self, stage: str) -> bool:
        receipt = self.receipt(stage)
        is_empty = receipt.exists() and not receipt.stat().st_size
        return is_empty and self.route.entry(stage).path.exists()

    def _lacks_only_its_receipt(self, stage: str) -> bool:
        if self.receipt(stage).exists() or not self.route.is_ready(stage):
            return False
        try:
            return is_current(self.route.entry(stage), self.plan)
        except DamagedEntryError as error:
            if stage not in self._warned:
                self._warned.add(stage)
                say(stage, f"{error} It will be rebuilt.")
            return False


def _first_error(files: list[Path]) -> JobError | None:
    return next(filter(None, map(JobError.read, files)), None)
