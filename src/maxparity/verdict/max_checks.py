"""What MAX's own checks add to a verdict, and when to recommend them."""

from dataclasses import replace

from maxparity.records.results import MaxCheck
from maxparity.records.verdict import CheckName, Finding
from maxparity.verdict.result import Result, unsure
from maxparity.verdict.run_results import Evidence

_FIXES = {
    "nan_check": "Look at that op's inputs and weights, for an overflow or a division by zero.",
    "uninitialized_read_check": "Find the buffer that this op reads, and write it before the read.",
}


def with_checks(results: dict[CheckName, Result], evidence: Evidence) -> dict[CheckName, Result]:
    fired = [check_finding(check) for check in evidence.checks if check.fired]
    compiled = results["compiled_graph"]
    if fired and compiled.state == "passed":
        compiled = unsure(f"Every output matches the reference, yet MAX's {fired[0].cause} fires.")
    return results | {"compiled_graph": replace(compiled, findings=[*compiled.findings, *fired])}


def check_notes(evidence: Evidence, findings: list[Finding]) -> list[str]:
    notes = [f"{check.name}: {check.message}" for check in evidence.checks if not check.fired]
    return notes + _recommendations(findings, evidence)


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


def _recommendations(findings: list[Finding], evidence: Evidence) -> list[str]:
    comparison = evidence.comparison
    if comparison is None or not evidence.plan.can_compile:
        return []
    failures = [failure for serving in evidence.servings for failure in serving.failures]
    non_finite = any(fault.state == "non_finite" for fault in comparison.faults)
    non_finite |= any(f.miss.error == float("inf") and not f.miss.raised for f in failures)
    varies = bool(comparison.unrepeatable_taps) or any(not f.repeats for f in failures)
    is_explained = all(finding.status == "confirmed" for finding in findings)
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
