"""From the evidence to the verdict. `parity` needs every check to have passed."""

from maxparity.records.diagnosis import Diagnosis
from maxparity.records.naming import family, name_sites
from maxparity.records.results import Comparison
from maxparity.records.serving import Ladder
from maxparity.records.verdict import Finding, NotChecked, Verdict, VerdictName
from maxparity.report.evidence import Evidence

MOST_IN_SUMMARY = 4


def decide(evidence: Evidence) -> Verdict:
    comparison = evidence.comparison
    if comparison is None:
        return _nothing_concluded(evidence)
    if evidence.diagnosis:
        name, summary, findings = _graph(evidence, evidence.diagnosis)
    elif evidence.ladder:
        name, summary, findings = _after_ladder(evidence, comparison, evidence.ladder)
    else:
        raise AssertionError("a comparison is followed by bisect or by serve_check")
    return Verdict(
        verdict=name,
        summary=summary,
        findings=findings,
        not_checked=_not_checked(evidence, comparison),
        notes=_notes(evidence, comparison),
    )


def _nothing_concluded(evidence: Evidence) -> Verdict:
    name: VerdictName
    if evidence.health.problems:
        name, what, cause = "reference_broken", "The reference is broken", "reference"
        details = evidence.health.problems
        fix = "Make the checkpoint work in transformers, or set 'reference' to one that does."
    else:
        name, cause = "comparator_broken", "comparator"
        what = f"The comparison fails on the control model, {evidence.plan.control.name}"
        details = [f"{c.name}: {c.detail}" for c in evidence.validation.checks if not c.passed]
        fix = (
            "Leave the port alone. Check that 'control_model' is one that MAX serves correctly, "
            "and that MAX is the pinned version; if both hold, report this with audit.zip."
        )
    return Verdict(
        verdict=name,
        summary=f"{what}, so nothing is concluded about the candidate.",
        findings=[
            Finding(sites=[], cause=cause, status="unexplained", detail=detail, fix=fix)
            for detail in details
        ],
        not_checked=[NotChecked(check="the candidate", reason=f"{what}.")],
        notes=evidence.health.notes,
    )


def _graph(evidence: Evidence, diagnosis: Diagnosis) -> tuple[VerdictName, str, list[Finding]]:
    suspects = {family(site) for site in evidence.validation.suspect_sites}
    warning = "Stock MAX fails at this kind of site on the control too, so the fault may be MAX's."
    findings = [
        finding.model_copy(update={"evidence": [*finding.evidence, warning]})
        if any(family(site).startswith(tuple(suspects)) for site in finding.sites)
        else finding
        for finding in diagnosis.findings
    ]
    named = [
        name_sites(f.sites) + ("" if f.cause == "unknown" else f" ({f.cause}, {f.status})")
        for f in findings[:MOST_IN_SUMMARY]
    ]
    rest = len(findings) - len(named)
    sites = "; ".join(named) + (f"; and {rest} more" if rest else "")
    return (
        "graph",
        f"The candidate differs from the reference at {sites}.",
        findings,
    )


def _after_ladder(
    evidence: Evidence, comparison: Comparison, ladder: Ladder
) -> tuple[VerdictName, str, list[Finding]]:
    matched = f"{comparison.sublayers - len(comparison.unmatched)} of {comparison.sublayers}"
    failed = next((rung.name for rung in ladder.rungs if rung.state == "failed"), None)
    if comparison.unrepeatable_taps:
        return "decode_state", "The same request gave two results.", [_unrepeatable(comparison)]
    if ladder.verdict in ("decode_state", "harness"):
        return ladder.verdict, f"The layers match, and the {failed} check fails.", ladder.findings
    if not comparison.covered:
        logits = "" if comparison.logits else ", and the logits could not"
        summary = f"Only {matched} sublayers could be matched to the reference's{logits}."
        return "inconclusive", summary, []
    if not comparison.logits_within_noise:
        summary = "No single site is at fault, yet the logits differ by more than the noise."
        return "inconclusive", summary, []
    if failed:
        summary = "The tapped model matches the reference, and the untapped one does not."
        return ladder.verdict, summary, ladder.findings
    *earlier, last = [rung.name for rung in ladder.rungs if rung.state == "passed"]
    tokens = sum(len(probe.ids) for probe in evidence.probes)
    summary = (
        f"The candidate is within noise of the reference at {matched} "
        f"sublayers on {tokens} tokens, "
        f"and passes the {', '.join(earlier)} and {last} checks."
    )
    return "parity", summary, []


def _unrepeatable(comparison: Comparison) -> Finding:
    return Finding(
        sites=[],
        cause="run_to_run",
        status="suspected",
        detail=(
            "A probe run again after the others differs, first at "
            f"{comparison.unrepeatable_taps[0]}."
        ),
        fix="Look for state left by an earlier request, a race, or a read of uninitialised memory.",
    )


def _not_checked(evidence: Evidence, comparison: Comparison) -> list[NotChecked]:
    gaps = {
        name_sites(comparison.hidden_sites): "A non-finite value upstream hides these sites.",
        name_sites(comparison.unmatched): (
            "The candidate has no tap of that name and width, so these were checked only "
            "together with their neighbours. Name the port's modules as the reference does."
        ),
    }
    if evidence.ladder:
        gaps |= {r.name: r.detail for r in evidence.ladder.rungs if r.state == "not run"}
    else:
        gaps["incremental decode and max serve"] = "They are checked once every site matches."
    window, longest = evidence.plan.reference.model.sliding_window, comparison.longest_position
    gaps[f"positions above {longest}"] = "No probe is longer. Add one with 'prompts'."
    if window and window > longest:
        gaps["the sliding window"] = f"It is {window} tokens. Raise max_length in max_args past it."
    return [NotChecked(check=check, reason=reason) for check, reason in gaps.items() if check]


def _notes(evidence: Evidence, comparison: Comparison) -> list[str]:
    notes = evidence.health.notes + (evidence.ladder.notes if evidence.ladder else [])
    if suspects := evidence.validation.suspect_sites:
        notes.append(
            f"On the control model the dumpers work, yet {name_sites(suspects)} differs from its "
            "reference. MAX itself is suspect."
        )
    if evidence.diagnosis:
        notes += _diagnosis_notes(evidence.diagnosis)
    if comparison.same_token_ids is False:
        notes.append("Other token ids reached the candidate's embedding than were sent to it.")
    if comparison.equivalent_sites:
        notes.append(
            f"{name_sites(comparison.equivalent_sites)} differs from the reference in a way that "
            "the next module undoes, so it is no fault."
        )
    if rows := [row for row in evidence.local if row.tokens]:
        notes.append(
            f"A fault is seen at every site from a relative size of "
            f"{max(row.visible for row in rows):.0e} if it touches most tokens, and of "
            f"{max(row.widest for row in rows):.0e} if it touches one."
        )
    return notes


def _diagnosis_notes(diagnosis: Diagnosis) -> list[str]:
    differing = [found for found in diagnosis.divergences if found.step is not None]
    notes = [
        f"Greedy text first differs at token {d.step} of probe {d.probe}, after {d.context!r}: "
        f"{d.candidate_token!r} for the reference's {d.reference_token!r}."
        for d in differing[:1] + [d for d in differing[1:] if d.probe.startswith("user")]
    ]
    notes += [
        f"The candidate's config has {pair.name} = {pair.candidate}, the "
        f"reference's {pair.reference}."
        for pair in diagnosis.settings
        if pair.reference not in ("", pair.candidate)
    ]
    return notes
