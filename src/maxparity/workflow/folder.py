"""A run's own folder: its outputs, and the files through which its jobs talk."""

from pathlib import Path

from maxparity.records.plan import Plan
from maxparity.store import layout


class RunFolder:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.work = out / layout.WORK
        self.plan = self.work / "plan.json"
        self.receipts = self.work / "receipts"
        self.last_words = self.work / "last_words.txt"  # the verdict or the error, printed last
        self.logs = out / "logs"

    def read_plan(self) -> Plan:
        return Plan.model_validate_json(self.plan.read_bytes())

    def withdraw_verdict(self) -> None:
        for name in (layout.VERDICT, layout.REPORT_MD, layout.REPORT_HTML, layout.AUDIT):
            (self.out / name).unlink(missing_ok=True)
