"""What `maxparity try` and `Run.replay` ask of the reference."""

from pathlib import Path

from maxparity.records.base import Arithmetic, Record
from maxparity.records.plan import Plan, Reference


class GuessRequest(Record):
    reference: Reference
    arithmetic: Arithmetic
    entries: dict[str, Path]
    values: dict[str, str]  # config key -> value, as typed
    patch: Path | None
    alignment: dict[str, str] = {}


class ReplayRequest(Record):
    plan: Plan
    entries: dict[str, Path]
    tap: str
    probe: str
    target: Path  # the .npy file to write
