"""From the evidence to the verdict. `parity` needs every check to have passed."""

from maxparity.records.diagnosis import Diagnosis
from maxparity.records.naming import family, name_sites
from maxparity.records.results import Comparison
from maxparity.records.serving import Ladder
from maxparity.records.verdict import Finding, NotChecked, Verdict, VerdictName
from maxparity.report.baseline import with_baseline
from maxparity.report.caveats import not_checked, notes_of
from maxparity.report.evidence import Evidence
from maxparity.report.max_checks import with_checks

MOST_IN_SUMMARY = 4
MOST_FLIPS = 0.1  # the share of its choices that near-ties may excuse in a router


def decide(evidence: Evidence) -> Verdict:
    if evidence.health.problems or not evidence.validation.passed:
        return _nothing_concluded(evidence)
    comparison, unemulated = evidence.comparison, evidence.plan.candidate.unemulated
    name: VerdictName = "inconclusive"
    findings: list[Finding] = []
    if unemulated:
        summary = f"No noise floor can be measured for {unemulated}, so nothing is judged."
    elif comparison and evidence.diagnosis:
        name, summary, findings = _graph(evidence, evidence.diagnosis)
    elif comparison and evidence.ladder:
        name, summary, findings = _after_ladder(evidence, comparison, evidence.ladder)
    else:
        summary = "The layers match; decoding and serving need a Hugging Face model to be checked."
    gaps = [NotChecked(check="replay, decoding and max serve", reason=summary)]
    is_judged = comparison is not None and not unemulated
    verdict = Verdict(
        verdict=name,
        summary=summary,
        findings=findings,
        not_checked=not_checked(evidence, comparison) if comparison and is_judged else gaps,
        notes=evidence.plan.warnings
        + (notes_of(evidence, comparison) if comparison and is_judged else evidence.health.notes),
    )
    return with_checks(verdict if unemulated else with_baseline(verdict, evidence), evidence)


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
    plan = evidence.plan
    is_stock = plan.candidate.backend == "max" and not plan.candidate.port
    is_stock &= plan.candidate.model.files == plan.reference.model.files
    findings = [
        finding.model_copy(update={"evidence": [*finding.evidence, warning]})
        if any(family(site).startswith(tuple(suspects)) for site in finding.sites)
        else finding
        for finding in diagnosis.findings
    ]
    if is_stock and not plan.candidate.max_arg_files:
        findings = [finding.model_copy(update={"owner": "max"}) for finding in findings]
    guessed = {match.reference: match for match in evidence.matches if match.how == "order"}
    for at, finding in enumerate(findings):
        site = finding.sites[0]
        if finding.status != "confirmed" and site in guessed:
            line = f"{site} was matched to {guessed[site].candidate} by order alone. Check that."
            findings[at] = finding.model_copy(update={"evidence": [*finding.evidence, line]})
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
    if comparison.unrepeatable_taps and ladder.verdict != "decode_state":
        findings = [_unrepeatable(comparison), *ladder.findings]
        return "decode_state", "The same request gave two results.", findings
    if ladder.verdict in ("decode_state", "harness"):
        causes = ", ".join(finding.cause for finding in ladder.findings)
        what = "decoding" if ladder.verdict == "decode_state" else "the server"
        summary = f"The layers are not at fault, and {what} differs from the reference: {causes}."
        if all(finding.owner == "max" for finding in ladder.findings):
            summary = f"{summary[:-1]}; the fault is MAX's."
        return ladder.verdict, summary, ladder.findings
    if comparison.faults:
        return "inconclusive", "Other token ids reached the embedding in the dump alone.", []
    if not comparison.covered:
        logits = "" if comparison.logits else ", and the logits could not"
        summary = f"Only {matched} sublayers could be matched to the reference's{logits}."
        return "inconclusive", summary, []
    if unsure := [r.site for r in comparison.routing if r.flips > MOST_FLIPS * r.tokens]:
        summary = f"Too many choices of experts differ at {name_sites(unsure)} to call it noise."
        return "inconclusive", summary, []
    if not comparison.logits_within_noise:
        summary = "No single site is at fault, yet the logits differ by more than the noise."
        return "inconclusive", summary, []
    if ladder.verdict == "inconclusive":
        return "inconclusive", "The server answered wrongly once, and not again.", ladder.findings
    if failed:
        summary = "The dump matches the reference, and the untapped model on a prompt does not."
        return ladder.verdict, summary, ladder.findings
    passed = [rung.name for rung in ladder.rungs if rung.state == "passed"]
    if comparison.padding_wins and "max serve" not in passed:
        summary = "The highest logit can lie in the vocabulary's padding. Mask the padding."
        return "inconclusive", summary, []
    kinds = "decode and max serve" if "max serve" in passed else "decode"
    tokens = sum(len(probe.ids) for probe in evidence.probes)
    summary = (
        f"The candidate is within noise of the reference at {matched} sublayers on {tokens} "
        f"tokens, and passes {len(passed)} {kinds} checks."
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
