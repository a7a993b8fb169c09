"""The checks `decoding`, `tokenizer` and `server`."""

from collections.abc import Sequence

from maxparity.checks.evidence import Evidence
from maxparity.checks.graph import AFTER_A_FAULT, why_uncompiled
from maxparity.checks.result import PASSED, Result, failed, skipped, unsure
from maxparity.diagnose.serving.findings import complaint_finding
from maxparity.diagnose.serving.harness import IN_THE_TOKENIZER
from maxparity.records.verdict import Finding, VerdictName

_NO_SERVER = "A PyTorch candidate has no server, tokenizer or template of its own."


def decoding(evidence: Evidence) -> Result:
    for ladder in (ladder for ladder in evidence.ladders if ladder.verdict == "decode_state"):
        return _differs("decode_state", "decoding", ladder.findings[: len(ladder.failures)])
    for layers in (evidence.running, evidence.traced):
        if layers and not layers.diagnosis and (taps := layers.comparison.unrepeatable_taps):
            return failed("decode_state", "The same request gave two results.", [_varies(taps[0])])
    rungs = [rung for ladder in evidence.ladders for rung in ladder.rungs]
    if any(rung.name == "incremental decode" and rung.state == "passed" for rung in rungs):
        return PASSED
    own = (rung.detail for rung in rungs if rung.name == "decoding")
    return skipped(next(own, AFTER_A_FAULT))


def tokenizer(evidence: Evidence) -> Result:
    if evidence.plan.candidate.backend == "torch":
        return skipped(_NO_SERVER, is_needed=False)
    if evidence.tokenizer:
        complaints = evidence.tokenizer.complaints
    elif evidence.served and _is_served(evidence):  # only the server has used it
        complaints = [
            complaint
            for complaint in evidence.served.complaints
            if complaint.cause in IN_THE_TOKENIZER
            and complaint.mode == "alone"
            and complaint.repeats
        ]
    else:
        return skipped("With no traced graph, it is checked through the server.")
    findings = list(map(complaint_finding, complaints))
    return _differs("harness", "the tokenizer", findings) if findings else PASSED


def server(evidence: Evidence) -> Result:
    if evidence.plan.candidate.backend == "torch":
        return skipped(_NO_SERVER, is_needed=False)
    ladder = evidence.served
    if ladder is None or not _is_served(evidence):
        return skipped(why_uncompiled(evidence.plan) or AFTER_A_FAULT)
    findings = ladder.findings[len(ladder.failures) :]
    if any(complaint.repeats for complaint in ladder.complaints):
        return _differs("harness", "the server", findings)
    return (
        unsure("The server answered wrongly once, and not again.", findings) if findings else PASSED
    )


def _is_served(evidence: Evidence) -> bool:
    return any(rung.name == "max serve" and rung.state != "not run" for rung in evidence.rungs)


def _differs(verdict: VerdictName, what: str, findings: Sequence[Finding]) -> Result:
    causes = ", ".join(finding.cause for finding in findings)
    whose = "; the fault is MAX's" if all(finding.owner == "max" for finding in findings) else ""
    summary = (
        f"The layers are not at fault, and {what} differs from the reference: {causes}{whose}."
    )
    return failed(verdict, summary, findings)


def _varies(tap: str) -> Finding:
    return Finding(
        sites=[],
        cause="run_to_run",
        status="suspected",
        detail=f"A probe run again after the others differs, first at {tap}.",
        fix="Look for state left by an earlier request, a race, or a read of uninitialised memory.",
    )
