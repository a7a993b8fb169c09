"""What a MAX reference or a stored one adds to the verdict against the Hugging Face model."""

from dataclasses import replace

from maxparity.records.results import Accumulated
from maxparity.records.verdict import CheckName, Finding
from maxparity.verdict.result import Result, failed, unsure
from maxparity.verdict.run_results import Evidence


def with_baseline(results: dict[CheckName, Result], evidence: Evidence) -> dict[CheckName, Result]:
    against, compiled = evidence.baseline, results["compiled_graph"]
    if against is None or evidence.plan.candidate.unemulated:
        return results
    if against.problems:
        if compiled.state != "failed":
            compiled = unsure(_outcome(evidence))
    elif against.agrees and evidence.diagnosis:
        both = f"The candidate agrees with {_name(evidence)}, and both differ from the Hugging Face"
        return {
            name: replace(result, verdict="inconclusive", reason=f"{both} model.")
            if result.state == "failed"
            else result
            for name, result in results.items()
        }
    elif against.agrees and evidence.shown is None:
        compiled = unsure(
            "The layers match; decoding and serving need a Hugging Face model to be checked."
        )
    elif not against.agrees and not evidence.diagnosis:
        finding = first_difference(against.suspects[0], against.taps)
        compiled = failed("graph", _outcome(evidence), [finding, *compiled.findings])
    return results | {"compiled_graph": compiled}


def baseline_notes(evidence: Evidence) -> list[str]:
    against = evidence.baseline
    if against is None or evidence.plan.candidate.unemulated:
        return []
    if against.suspects and not against.problems and evidence.comparison and not evidence.diagnosis:
        name = _name(evidence)
        return [f"The Hugging Face model sides with the candidate, so doubt {name} first."]
    return [_outcome(evidence)]


def _outcome(evidence: Evidence) -> str:
    against, name = evidence.baseline, _name(evidence)
    assert against is not None
    if against.problems:
        return f"The candidate could not be compared with {name}. {against.problems[0]}"
    if against.suspects:
        return f"The candidate first differs from {name} at {against.suspects[0]}."
    gap = max((row.max_difference for row in against.taps), default=0)
    closeness = f"no value differs by more than {gap:.1e}" if gap else "every value is identical"
    return f"The candidate agrees with {name} at {len(against.taps)} taps: {closeness}."


def _name(evidence: Evidence) -> str:
    assert evidence.plan.baseline is not None
    return f"the reference ({evidence.plan.baseline.name})"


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
