"""A request for one tap of the replayed reference."""

from pathlib import Path

from maxparity.records.base import Record
from maxparity.records.plan import Plan


class ReplayRequest(Record):
    plan: Plan
    entries: dict[str, Path]
    tap: str
    probe: str
    target: Path  # the .npy file to write
