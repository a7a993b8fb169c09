"""The user's own guess at a cause."""

from pathlib import Path

from maxparity.records.base import Arithmetic, Record
from maxparity.records.plan import Reference


class GuessRequest(Record):
    reference: Reference
    arithmetic: Arithmetic
    entries: dict[str, Path]
    values: dict[str, str]  # config key -> value, as typed
    patch: Path | None
    alignment: dict[str, str] = {}
