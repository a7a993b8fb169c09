"""What `maxparity try` asks of the reference, and what it learns."""

from enum import StrEnum
from pathlib import Path

from maxparity.records.base import Record
from maxparity.records.plan import Plan


class GuessRequest(Record):
    plan: Plan
    entries: dict[str, Path]  # by stage
    values: dict[str, str]  # config key -> value, as typed
    patch: Path | None


class Effect(StrEnum):
    EXPLAINS = "explains"
    STILL_FAILS = "still fails"
    BREAKS = "breaks"


class GuessedTap(Record):
    """A tap that is faulty without the guess, with it, or both."""

    site: str
    effect: Effect
    before: float  # its error without the guess
    after: float


class GuessResult(Record):
    taps: list[GuessedTap]

    @property
    def reproduces(self) -> bool:
        return all(tap.effect == Effect.EXPLAINS for tap in self.taps)
