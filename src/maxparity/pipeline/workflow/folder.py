"""A run's own folder: its outputs, and the files through which its jobs talk."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from maxparity.errors import InputError
from maxparity.records.plan import Plan
from maxparity.store import layout, outputs


class RunFolder:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.work = out / layout.WORK
        self.plan = self.work / "plan.json"
        self.cases = self.work / "cases.txt"
        self.last_words = self.work / "last_words.txt"  # the verdict, printed last
        self.report_error = self.work / "report_error.json"
        self.expected = self.work / "expected.txt"  # the verdict that a sheet expects, if any
        self.watch = self.work / "watch"  # a link to the socket of a running watch
        self.logs = out / "logs"

    def locked(self) -> AbstractContextManager[object]:
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.work / "lock", thread_local=False).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is using {self.out}. Wait for it, or set another 'out'."
            ) from None

    def read_plan(self) -> Plan:
        return Plan.model_validate_json(self.plan.read_bytes())

    def withdraw_verdict(self) -> None:
        for folder in (self, *self.case_folders().values()):
            outputs.withdraw(folder.out)

    def case_folders(self) -> dict[str, "RunFolder"]:
        names = self.cases.read_text("utf-8").split() if self.cases.exists() else []
        return {name: RunFolder(self.out / name) for name in names}
