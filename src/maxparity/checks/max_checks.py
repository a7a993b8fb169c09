"""What MAX's own checks add to a verdict, and when to recommend them."""

from maxparity.checks.evidence import Evidence
from maxparity.records.results import MaxCheck
from maxparity.records.verdict import Finding, Verdict

_FIXES = {
    "nan_check": "Look at that op's inputs and weights, for an overflow or a division by zero.",
    "uninitialized_read_check": "Find the buffer that this op reads, and write it before the read.",
}


def with_checks(verdict: Verdict, evidence: Evidence) -> Verdict:
    fired = [check_finding(check) for check in evidence.checks if check.fired]
    notes = [f"{check.name}: {check.message}" for check in evidence.checks if not check.fired]
    changes: dict[str, object] = {
        "findings": verdict.findings + fired,
        "notes": verdict.notes + notes + _recommendations(verdict, evidence),
    }
    if fired and verdict.verdict == "parity":
        summary = f"Every output matches the reference, yet MAX's {fired[0].cause} fires."
        changes |= {"verdict": "inconclusive", "summary": summary}
    return verdict.model_copy(update=changes)


def check_finding(check: MaxCheck) -> Finding:
    facts = {"Op": check.op, "Python line": check.python_line}
    return Finding(
        sites=[],
        cause=check.name,
        status="unexplained",
        detail=f"MAX reports: {check.message}",
        fix=_FIXES[check.name],
        evidence=[f"{label}: {text or 'MAX names none'}" for label, text in facts.items()],
    )


def _recommendations(verdict: Verdict, evidence: Evidence) -> list[str]:
    comparison = evidence.comparison
    if comparison is None or not evidence.plan.can_compile:
        return []
    failures = [failure for serving in evidence.servings for failure in serving.failures]
    non_finite = any(fault.state == "non_finite" for fault in comparison.faults)
    non_finite |= any(f.miss.error == float("inf") and not f.miss.raised for f in failures)
    varies = bool(comparison.unrepeatable_taps) or any(not f.repeats for f in failures)
    is_explained = all(finding.status == "confirmed" for finding in verdict.findings)
    wanted = {
        "nan_check": non_finite,
        "uninitialized_read_check": varies or (non_finite and not is_explained),
    }
    return [
        f"Run the target {name}, or set debug={name}, to have MAX name the op and its Python line. "
        "It costs a compile."
        for name, applies in wanted.items()
        if applies and name not in evidence.plan.checks
    ]
