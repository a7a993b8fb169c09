"""The words for the catalogue's known mistakes, and for the faults that it leaves unexplained."""

import math
from collections.abc import Iterator

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.catalogue import (
    BoundWeights,
    ErrorPattern,
    KnownMistake,
    PositionBand,
    ReferenceCode,
    RepeatedCalls,
    Reproduction,
    Unexplained,
)
from maxparity.records.sites import name_sites
from maxparity.records.taps import Tap
from maxparity.report.words.registry import Words, describe, in_a_clause

EARLY = 8  # positions, within which an onset tells nothing
SPREAD = 0.01  # share of the squared error, below which no dimension is worth naming


@describe.register
def _known_mistake(claim: KnownMistake, conclusion: Conclusion, subject: str) -> Words:
    alike = [h.claim for h in conclusion.members if isinstance(h.claim, KnownMistake)]
    instead = " or ".join(dict.fromkeys(own.instead for own in alike if own.instead))
    rivals = list(dict.fromkeys(" and ".join(rival) for own in alike for rival in own.rivals))
    weights = list(dict.fromkeys(weight for own in alike for weight in own.weights))

    contrast = f"; the reference {instead}" if instead else ""
    sentences = [f"{subject} {claim.does}{contrast}."]
    if claim.is_non_finite:
        sentences.append(
            "Replayed that way, the reference has the same finite and non-finite values."
        )
    elif claim.reproduction:
        left = max(own.reproduction.after for own in alike if own.reproduction)
        sentences.append(reproduced(claim.reproduction, left, subject))
    if rivals:
        sentences.append(f"The tensors fit equally well if it {', or '.join(rivals)}.")
    return Words(
        detail=" ".join(sentences),
        fix=with_code(" ".join(dict.fromkeys(own.fix for own in alike)), conclusion),
        evidence=[f"The weights audit saw this in {name_sites(weights)}."] if weights else [],
        fields={"weights": weights, "fitted": claim.fitted, "rivals": rivals},
    )


def reproduced(clearest: Reproduction, left: float, subject: str) -> str:
    before = f"{clearest.before:.1e}" if clearest.before < math.inf else "wholly different"
    tokens = "tokens not used in the fit" if clearest.is_held_out else "tokens"
    return (
        f"Replaying the reference that way reproduces {in_a_clause(subject)} to {left:.0e}, "
        f"from {before}, on {clearest.tokens} {tokens}."
    )


@describe.register
def _unexplained(claim: Unexplained, conclusion: Conclusion, subject: str) -> Words:
    tap, where = conclusion.speaker.tap, f"position {claim.position} of probe {claim.probe}"
    alike = [h.claim for h in conclusion.members if isinstance(h.claim, Unexplained)]
    has_untapped = any(own.untapped for own in alike)
    if claim.cause == "non_finite":
        first = "first compared value" if has_untapped else "first value"
        detail = f"The {first} that is not finite appears at {tap}, at {where}."
        fix = "Look there for an overflow, a division by zero or a read of uninitialised memory."
    elif claim.cause == "routing":
        detail = (
            f"On {claim.bad_tokens} of {claim.tokens} tokens the candidate chooses experts that "
            f"are no near-tie with the reference's, most clearly at {where}."
        )
        fix = "Compare how the two sides score the experts, and how they choose among them."
    else:
        size = f"by {claim.error:.2g}" if claim.error < math.inf else "wholly (one side is zero)"
        detail = (
            f"Given the candidate's own input, the reference differs from it {size} at {tap} "
            f"({where}), where noise allows {claim.limit:.1e}. {claim.bad_tokens} of "
            f"{claim.tokens} tokens fail there, and no known cause reproduces that."
        )
        fix = (
            f"Compare {_where_to_look(claim, conclusion)} with the reference's. "
            "Test a guess without a compile with `maxparity try`."
        )
    if has_untapped:
        detail += " No tap lies between these sites, so it may originate in any of them."
        fix = "Mark the values between them with tap(), or set 'alignment', and run again."
    return Words(detail=detail, fix=with_code(fix, conclusion))


def _where_to_look(claim: Unexplained, conclusion: Conclusion) -> str:
    for seen in conclusion.observations:
        if isinstance(seen, ErrorPattern) and (reading := _read_onset(seen)):
            return reading[1]
    return "the arithmetic between its modules" if claim.is_glue else "its code"


def _read_onset(pattern: ErrorPattern) -> tuple[str, str] | None:
    """Say what the first failing position shows, and what to compare because of it."""
    onset, start = pattern.onset, pattern.bands[0].first
    if pattern.is_attention and start == 0:
        if onset == 0:
            return (
                "Token 0 is wrong, and there Q, K and RoPE play no part.",
                "the value and output projections, the mask, and any sinks",
            )
        return (
            f"Token 0 is right, so V and the output projection are; position {onset} fails first.",
            "what shapes the scores: Q, K, RoPE, biases and the mask",
        )
    if onset > max(EARLY, start):
        return f"Nothing fails before position {onset}.", f"what changes at position {onset}"
    return None


@describe.register
def _error_pattern(pattern: ErrorPattern, conclusion: Conclusion, subject: str) -> Words:
    return Words(evidence=list(_pattern_lines(pattern)))


def _pattern_lines(pattern: ErrorPattern) -> Iterator[str]:
    yield f"Median error by position, {'; '.join(map(_band, pattern.bands))}."
    if reading := _read_onset(pattern):
        yield reading[0]
    if pattern.worst_dimensions:
        worst = ", ".join(map(str, pattern.worst_dimensions))
        held = f"Dimensions {worst} of {pattern.width} hold {pattern.worst_share:.0%}"
        if pattern.worst_share < SPREAD:
            held = f"No three dimensions hold even {SPREAD:.0%}"
        yield (
            f"{held} of the squared error. The candidate's output is typically "
            f"{pattern.size_ratio:.4g} times the reference's in size."
        )
    if spike := pattern.spike:
        side = "candidate" if abs(spike.candidate) > abs(spike.reference) else "reference"
        yield (
            f"Dimension {spike.dimension} spikes in the {side} alone: the candidate has "
            f"{spike.candidate:.4g}, the reference {spike.reference:.4g}."
        )
    if pattern.by_head:
        errors = ", ".join(f"{error:.0e}" for error in pattern.by_head)
        yield f"Error by head, before the output projection: {errors}."


def _band(band: PositionBand) -> str:
    positions = band.first if band.first == band.last else f"{band.first}-{band.last}"
    return f"{positions}: {band.median_error:.1e}"


@describe.register
def _bound_weights(seen: BoundWeights, conclusion: Conclusion, subject: str) -> Words:
    lines = [f"{weight}: the candidate {does}." for weight, does in seen.differences.items()]
    return Words(evidence=lines or ["No weight that was matched by name differs."])


@describe.register
def _reference_code(_: ReferenceCode, conclusion: Conclusion, subject: str) -> Words:
    code = _code_of(conclusion)
    return Words(fields={"formulas": code.formulas if code else []})


def with_code(advice: str, conclusion: Conclusion) -> str:
    """Point at the reference's code, which is shown under the advice."""
    if not (code := _code_of(conclusion)):
        return advice
    has_values = any(formula.values for formula in code.formulas)
    values = f", with its values at {code.site}" if has_values else ""
    return f"{advice} The reference's code is below{values}."


def _code_of(conclusion: Conclusion) -> ReferenceCode | None:
    """Take that of the claim which is told, or else of the last search, which looked closest."""
    every = (*conclusion.speaker.observations, *reversed(conclusion.observations))
    quoted = (seen for seen in every if isinstance(seen, ReferenceCode))
    return next((code for code in quoted if code.formulas), None)


@describe.register
def _repeated_calls(seen: RepeatedCalls, conclusion: Conclusion, subject: str) -> Words | str:
    taps = dict.fromkeys(member.tap for member in conclusion.members)
    if all(Tap.parse(tap).step == 1 for tap in taps):
        return Words()
    return f"The calls at fault are {', '.join(taps)}, where #2 marks a module's second call."
