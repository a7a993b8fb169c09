"""Decides whether a replay proves a cause. A wrong `confirmed` is the worst result there is."""

from dataclasses import dataclass, field, replace

import numpy as np

from maxparity.diagnose.catalogue.module_replay import Outcome
from maxparity.records.verdict import Fitted, Source
from maxparity.store.dumps.tensors import Array

WELL_ABOVE = 2  # limits by which the error must exceed the limit without the cause
REDUCTION = 4  # factor by which the cause must cut the error of the tokens that failed
TYPICAL = 0.6  # share of its limit that the median token may still use


@dataclass(frozen=True)
class Proof:
    before: float
    after: float
    tokens: int  # that the proof rests on
    held_out: bool
    doubt: str | None  # why this falls short of confirming the cause

    def doubted(self, doubt: str) -> "Proof":
        return replace(self, doubt=self.doubt or doubt)


@dataclass(frozen=True)
class Claim:
    """One cause at one site."""

    site: str
    cause: str
    does: str
    instead: str
    fix: str
    proof: Proof | None  # None for a suspicion that could not be replayed
    fitted: list[Fitted] = field(default_factory=list)
    rivals: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    weights: tuple[str, ...] = ()
    reference_source: Source | None = None
    moved: tuple[str, ...] = ()  # norms whose outputs only one side adds into this sum
    # One token: the candidate's row, the reference's, and the reference's with the mistake.
    rows: list[Array] = field(default_factory=list)

    @property
    def kind(self) -> tuple[str, str, bool]:
        """Claims of one kind make one finding. Those that fall short of a proof make one apart."""
        return self.cause, self.does, not self.proof or bool(self.proof.doubt)

    @property
    def clearness(self) -> float:
        return self.proof.before if self.proof else 0


def prove(without: Outcome, explained: Outcome, fitted: bool) -> Proof:
    """Weigh a replay that passes with the cause against the same replay without it."""
    usable = (
        explained.held_out
        if fitted and explained.held_out.any()
        else np.ones_like(explained.held_out)
    )
    failed = without.failing & usable
    doubt = None
    if fitted and not explained.held_out.any():
        doubt = "no token was left to test the fitted value on"
    elif not (without.error > WELL_ABOVE * without.limit)[usable].any():
        doubt = "the error is too near the noise to tell causes apart"
    elif (
        np.median(without.error[failed]) < REDUCTION * np.median(explained.error[failed])
        or np.median(explained.error / explained.limit) > TYPICAL
    ):
        doubt = "more error is left than noise usually leaves"
    return Proof(
        before=float(without.error[usable].max()),
        after=float(explained.error[usable].max()),
        tokens=int(usable.sum()),
        held_out=fitted,
        doubt=doubt,
    )
