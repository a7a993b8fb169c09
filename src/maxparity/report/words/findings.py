"""Words a conclusion as a finding."""

from maxparity.diagnose.rank import Conclusion, rank
from maxparity.records.evidence.hypothesis import Basis, Doubt, Hypothesis, Reason
from maxparity.records.sites import name_sites
from maxparity.records.verdict import Finding
from maxparity.report.words.registry import Words, describe

DOUBTS = {
    Reason.NO_PROOF: "no replay reproduces the candidate",
    Reason.NOT_HELD_OUT: "no token was left to test the fitted value on",
    Reason.NEAR_NOISE: "the error is too near the noise to tell causes apart",
    Reason.ERROR_LEFT: "more error is left than noise usually leaves",
    Reason.RIVAL_CAUSE: "another cause fits as well",
    Reason.RIVAL_LINE: "as simple a change on another line mends it too",
    Reason.UNTAPPED: "it may lie in {}, which ran before it with no tap",
    Reason.NOTHING_FINITE: "no value is finite, so whatever spoils them all would fit",
    Reason.DIFFERS_BEFORE: "on probe {} the sides differ before that operation",
    Reason.INSUFFICIENT: "on probe {} the candidate's value there does not suffice",
    Reason.WIDE_SPAN: "the sides share no value within that stretch, so the fault may lie "
    "anywhere in it",
    Reason.OTHER_OPERAND: "the wrong value may have been chosen on an earlier line, as for the "
    "cache",
    Reason.TABLE_ELSEWHERE: "that step takes a table which other lines compute, so the line shown "
    "may only use the wrong value",
    Reason.UNRECORDED: "these sites were not recorded, for lack of room",
    Reason.EARLIER_REQUESTS: "the probe passes as a new model's first request, so look first for "
    "state that an earlier request leaves behind",
    Reason.OTHER_CHANGE: "another change may do so too",
    Reason.UNTESTED_OP: "the evaluator computes {} here from a reading of its source alone, so "
    "the difference may be the evaluator's. A compile settles that",
    Reason.UNCONFIRMED_OP: "the fault may lie in how maxparity computes or calls {}, which no "
    "real kernel has confirmed for this case",
    Reason.PART_OF_SITE: "{} differs too and is no single module of the candidate, so this may "
    "be a part of that difference",
}


def findings_of(hypotheses: list[Hypothesis]) -> list[Finding]:
    """For a page that has no verdict of a whole run."""
    return [finding_of(conclusion, "The candidate") for conclusion in rank(hypotheses)]


def finding_of(conclusion: Conclusion, subject: str) -> Finding:
    """`subject` is what to call the candidate."""
    line = conclusion.lines[0] if conclusion.lines else None
    on_the_line = line.observations if line else []
    facts = [conclusion.claim, *on_the_line, *conclusion.observations]
    said = [describe(fact, conclusion, subject) for fact in facts]
    claim, *seen = (Words(evidence=[w]) if isinstance(w, str) else w for w in said)
    details = [claim.detail, _doubted(conclusion), *(words.detail for words in seen)]
    in_order = [*seen[: len(on_the_line)], claim, *seen[len(on_the_line) :]]
    edited = seen[:1] if line and line.basis == Basis.DECIDES else []
    return Finding(
        sites=conclusion.sites,
        cause=conclusion.claim.cause,
        status=conclusion.status,
        detail=" ".join(dict.fromkeys(filter(None, details))),
        fix=next((words.fix for words in (*edited, *reversed(seen)) if words.fix), claim.fix),
        source=line.source if line else None,
        used_at=next((own.source for own in conclusion.lines if own.basis != Basis.DECIDES), None),
        reference_source=conclusion.reference_source,
        evidence=list(dict.fromkeys(text for words in in_order for text in words.evidence)),
        figures=conclusion.figures,
        **{name: value for words in (claim, *seen) for name, value in words.fields.items()},
    )


def _doubted(conclusion: Conclusion) -> str:
    """A check that tries no replay has its own words for what it saw."""
    doubts = conclusion.doubts
    if not conclusion.speaker.tap:
        doubts = [doubt for doubt in doubts if doubt.reason != Reason.NO_PROOF]
    if not doubts:
        return ""
    return f"This is not confirmed: {', and '.join(map(_reason, doubts))}."


def _reason(doubt: Doubt) -> str:
    return DOUBTS[doubt.reason].format(name_sites(doubt.about))
