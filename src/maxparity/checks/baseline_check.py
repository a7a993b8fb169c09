"""What a MAX reference or a stored one adds to the verdict against the Hugging Face model."""

from maxparity.checks.evidence import Evidence
from maxparity.records.results import Accumulated
from maxparity.records.verdict import Finding, Verdict


def with_baseline(verdict: Verdict, evidence: Evidence) -> Verdict:
    against, baseline = evidence.baseline, evidence.plan.baseline
    if against is None or baseline is None:
        return verdict
    name, changes = f"the reference ({baseline.name})", dict[str, object]()
    gap = max((row.max_difference for row in against.taps), default=0)
    closeness = f"no value differs by more than {gap:.1e}" if gap else "every value is identical"
    note = f"The candidate agrees with {name} at {len(against.taps)} taps: {closeness}."
    if against.problems:
        note = f"The candidate could not be compared with {name}. {against.problems[0]}"
        changes = {} if verdict.findings else {"verdict": "inconclusive", "summary": note}
    elif against.agrees and evidence.diagnosis:
        summary = f"The candidate agrees with {name}, and both differ from the Hugging Face model."
        changes = {"verdict": "inconclusive", "summary": summary}
    elif not against.agrees:
        finding = first_difference(against.suspects[0], against.taps)
        note = f"The candidate first differs from {name} at {against.suspects[0]}."
        if not evidence.diagnosis:
            changes = {
                "verdict": "graph",
                "summary": note,
                "checked": verdict.checked | {"compiled_graph": "failed"},
                "not_checked": [g for g in verdict.not_checked if g.check != "compiled_graph"],
                "findings": [finding, *verdict.findings],
            }
        if not evidence.diagnosis and evidence.comparison:
            note = f"The Hugging Face model sides with the candidate, so doubt {name} first."
    return verdict.model_copy(update={**changes, "notes": [note, *verdict.notes]})


def first_difference(site: str, rows: list[Accumulated]) -> Finding:
    row = next(row for row in rows if not row.within_noise)
    return Finding(
        sites=[site],
        cause="unknown",
        status="suspected",
        detail=(
            f"{row.tap} is the first tap that differs, by {row.error:.2g} where {row.limit:.1e} is "
            "allowed. Without a replay, it may only inherit that, and later faults are hidden."
        ),
        fix="Compare the two sides' code and weights at that site.",
    )
