"""Turns claims and unexplained faults into findings: one cause, however many sites."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from maxparity.compare.measure.figures import Figures
from maxparity.diagnose.proof import Claim, Proof
from maxparity.records.results import Local
from maxparity.records.sites import name_sites
from maxparity.records.verdict import Finding
from maxparity.store.dumps.tensors import Array

T = TypeVar("T")
SHOWN = 6  # numbers of a list


def explained_findings(claims: list[Claim], subject: str, figures: Figures) -> list[Finding]:
    """`subject` is what to call the candidate."""
    groups: dict[tuple[str, str, bool], list[Claim]] = defaultdict(list)
    for claim in claims:
        groups[claim.kind].append(claim)
    return [_finding(group, subject, figures) for group in groups.values()]


def _finding(claims: list[Claim], subject: str, figures: Figures) -> Finding:
    best = max(claims, key=lambda claim: (claim.clearness, bool(claim.rows)))
    instead = " or ".join(_unique(claim.instead for claim in claims if claim.instead))
    detail = f"{subject} {best.does}{f'; the reference {instead}' if instead else ''}."
    proofs = [claim.proof for claim in claims if claim.proof]
    if best.proof:
        detail += f" {_replayed(best.proof, proofs, subject)}"
    doubt = best.proof.doubt if best.proof else "no replay reproduces the candidate"
    if doubt:
        detail += f" This is not confirmed: {doubt}."
    rivals = _unique(rival for claim in claims for rival in claim.rivals)
    if rivals:
        detail += f" The tensors fit equally well if it {', or '.join(rivals)}."
    weights = name_sites(weight for claim in claims for weight in claim.weights)
    seen = [f"The weights audit saw this in {weights}."] if weights else []
    return Finding(
        sites=_unique(claim.site for claim in claims),
        cause=best.cause,
        status="suspected" if doubt else "confirmed",
        detail=detail,
        fix=" ".join(_unique(claim.fix for claim in claims)),
        reference_source=next(filter(None, (c.reference_source for c in claims)), None),
        evidence=seen + best.evidence,
        weights=_unique(weight for claim in claims for weight in claim.weights),
        fitted=best.fitted,
        rivals=rivals,
        figures=[
            figures.add(f"error at {best.site} {label}", best.rows[0], row)
            for label, row in zip(("without the cause", "with it"), best.rows[1:], strict=False)
        ],
    )


def _replayed(best: Proof, proofs: list[Proof], subject: str) -> str:
    subject = subject.replace("The ", "the ")
    if math.isnan(best.after):
        return "Replayed that way, the reference has the same finite and non-finite values."
    before = f"from {best.before:.1e}" if best.before < math.inf else "from wholly different"
    tokens = f"{best.tokens} tokens{' not used in the fit' if best.held_out else ''}"
    after = max(proof.after for proof in proofs)
    return (
        f"Replaying the reference that way reproduces {subject} to {after:.0e}, "
        f"{before}, on {tokens}."
    )


def unexplained_finding(
    faults: list[Local], evidence: list[str], advice: str | None, untapped: Sequence[str] = ()
) -> Finding:
    """`faults` are of one kind of site, the worst first. `untapped` modules ran just before."""
    sites, worst = _unique([*(fault.site for fault in faults), *untapped]), faults[0]
    where = f"position {worst.position} of probe {worst.probe}"
    if worst.state == "non_finite":
        cause = "non_finite"
        first = "first compared value" if untapped else "first value"
        detail = f"The {first} that is not finite appears at {worst.tap}, at {where}."
        fix = "Look there for an overflow, a division by zero or a read of uninitialised memory."
    elif worst.role == "ids":
        cause, fix = "routing", "Compare the router's scores, its bias and its top-k."
        detail = (
            f"On {worst.bad_tokens} of {worst.tokens} tokens the candidate chooses experts that "
            f"are no near-tie with the reference's, most clearly at {where}."
        )
    else:
        cause = "unknown"
        size = f"by {worst.error:.2g}" if worst.error < math.inf else "wholly (one side is zero)"
        detail = (
            f"Given the candidate's own input, the reference differs from it {size} at {worst.tap} "
            f"({where}), where noise allows {worst.limit:.1e}. {worst.bad_tokens} of "
            f"{worst.tokens} tokens fail there, and no known cause reproduces that."
        )
        default = "the arithmetic between its modules" if worst.glue else "its code"
        fix = (
            f"Compare {advice or default} with the reference's. "
            "Test a guess without a compile with `maxparity try`."
        )
    if untapped:
        detail += " No tap lies between these sites, so it may originate in any of them."
        fix = "Mark the values between them with tap(), or set 'alignment', and run again."
    return Finding(
        sites=sites, cause=cause, status="unexplained", detail=detail, fix=fix, evidence=evidence
    )


def listed(numbers: Sequence[int] | Array) -> str:
    first = ", ".join(map(str, numbers[:SHOWN]))
    return f"{first} and more" if len(numbers) > SHOWN else first


def _unique(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))
