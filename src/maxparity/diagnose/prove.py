"""Decides how far a claim is proved. A wrong `confirmed` is the worst result there is."""

from collections.abc import Iterator, Sequence

from maxparity.records.evidence.hypothesis import Claim, Doubt, Proof, Reason
from maxparity.records.verdict import Status

WELL_ABOVE = 2  # limits that the error must exceed without the intervention
REDUCTION = 4  # factor by which the intervention must cut the error of the tokens that failed
TYPICAL = 0.6  # share of its limit that the median token may still use


def prove(claim: Claim, proof: Proof | None, doubts: Sequence[Doubt]) -> tuple[Status, list[Doubt]]:
    """Return the claim's status, and all that stands against it. Nothing else gives a status."""
    if not claim.explains:
        return "unexplained", list(doubts)
    against = [*(Doubt(reason=reason) for reason in _shortfalls(proof)), *doubts]
    return "suspected" if against else "confirmed", against


def _shortfalls(proof: Proof | None) -> Iterator[Reason]:
    if proof is None:
        yield Reason.NO_PROOF
    elif proof.is_held_out is False:
        yield Reason.NOT_HELD_OUT
    elif not proof.excess > WELL_ABOVE:
        yield Reason.NEAR_NOISE
    elif not (proof.left <= 1 and proof.typical_left <= TYPICAL and proof.reduction >= REDUCTION):
        yield Reason.ERROR_LEFT
