"""From the evidence to the verdict: run the checks, decide once, and then put it in words."""

from collections.abc import Callable, Iterable

from maxparity.records.coverage import WAIVED, Reach
from maxparity.records.verdict import CheckName, Finding, NotChecked, Verdict, VerdictName
from maxparity.verdict import embedding_checks, graph_checks, serving_checks
from maxparity.verdict.baseline_check import baseline_notes, with_baseline
from maxparity.verdict.caveats import not_checked, notes_of
from maxparity.verdict.coverage import aspect_of, aspects_of, reached_by
from maxparity.verdict.decision import decision
from maxparity.verdict.max_checks import check_notes, with_checks
from maxparity.verdict.result import CHECK_NAMES, Result, skipped
from maxparity.verdict.run_results import Evidence
from maxparity.verdict.summary import summary_of

CHECKS: dict[CheckName, Callable[[Evidence], Result]] = {
    "traced_graph": graph_checks.traced_graph,
    "compiled_graph": graph_checks.compiled_graph,
    "decoding": serving_checks.decoding,
    "tokenizer": serving_checks.tokenizer,
    "server": serving_checks.server,
}


def decide(evidence: Evidence, miniature: str) -> Verdict:
    """`miniature` is the command that checks the same port on a miniature."""
    plan, results = evidence.plan, _results(evidence)
    faults = [result.verdict for result in results.values() if result.state == "failed"]
    if evidence.health.problems or not (evidence.validation.passed or faults):
        return _nothing_concluded(evidence)
    decided = decision(
        aspects_of(plan, evidence.preflight),
        plan.waived,
        reached_by(evidence, results),
        faults,
        is_whole=not plan.candidate.model.part,
    )
    findings = _findings(sorted(results.values(), key=lambda r: r.verdict != decided.verdict))
    return Verdict(
        verdict=decided.verdict,
        summary=summary_of(evidence, results, decided, miniature),
        checked={check: result.state for check, result in results.items()},
        coverage=decided.coverage,
        gates=decided.gates,
        findings=findings,
        not_checked=not_checked(evidence, results, decided.coverage),
        notes=baseline_notes(evidence) + notes_of(evidence) + check_notes(evidence, findings),
    )


def _results(evidence: Evidence) -> dict[CheckName, Result]:
    checks = CHECKS if evidence.generates else CHECKS | embedding_checks.CHECKS
    results = {name: check(evidence) for name, check in checks.items()}
    for name, result in results.items():
        if aspect_of(name, evidence.plan) in evidence.plan.waived and result.state != "failed":
            results[name] = skipped(WAIVED, is_needed=False)
    return with_checks(with_baseline(results, evidence), evidence)


def _findings(results: Iterable[Result]) -> list[Finding]:
    """A fault that two checks find is told once, by the first."""
    findings: list[Finding] = []
    for result in results:
        told = {(site, bool(f.condition)) for f in findings for site in f.sites or [f.cause]}
        findings += [
            f
            for f in result.findings
            if any((site, bool(f.condition)) not in told for site in f.sites or [f.cause])
        ]
    return findings


def _nothing_concluded(evidence: Evidence) -> Verdict:
    name: VerdictName
    if evidence.health.problems:
        name, what, cause = "reference_broken", "The reference is broken", "reference"
        details = evidence.health.problems
        fix = "Make the checkpoint work in transformers, or set 'reference' to one that does."
    else:
        name, cause = "comparator_broken", "comparator"
        what = f"The comparison fails on the control model, {evidence.validation.control}"
        details = [f"{c.name}: {c.detail}" for c in evidence.validation.checks if not c.passed]
        fix = (
            "Leave the port alone. Check that 'control_model' is one that MAX serves correctly, "
            "and that MAX is the pinned version; if both hold, report this with audit.zip."
        )
    aspects = aspects_of(evidence.plan, evidence.preflight)
    reached = [Reach(aspect=aspect, state="unreached", detail=f"{what}.") for aspect in aspects]
    decided = decision(aspects, evidence.plan.waived, reached, [])
    return Verdict(
        verdict=name,
        summary=f"{what}, so nothing is concluded about the candidate.",
        checked=dict.fromkeys(CHECK_NAMES, "skipped"),
        coverage=decided.coverage,
        gates=decided.gates,
        findings=[
            Finding(sites=[], cause=cause, status="unexplained", detail=detail, fix=fix)
            for detail in details
        ],
        not_checked=[
            NotChecked(check=check, reason=f"{what}.") for check in ("the candidate", *CHECK_NAMES)
        ],
        notes=evidence.health.notes,
    )
