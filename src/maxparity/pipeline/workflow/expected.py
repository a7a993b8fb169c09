"""The verdict that a sheet expects of a case. It is kept in the case's folder for the jobs."""

from typing import cast

from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.records.verdict import VerdictName

_FILE = "expected.txt"


def state_expected(folder: RunFolder, verdict: VerdictName | None) -> None:
    folder.work.mkdir(parents=True, exist_ok=True)
    (folder.work / _FILE).write_text(verdict or "", encoding="utf-8")


def expected_of(folder: RunFolder) -> VerdictName | None:
    return cast(VerdictName, (folder.work / _FILE).read_text(encoding="utf-8")) or None
