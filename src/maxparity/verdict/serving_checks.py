"""The checks `decoding`, `tokenizer` and `server`."""

from collections.abc import Sequence
from dataclasses import replace

from maxparity.records.coverage import AFTER_A_FAULT
from maxparity.records.verdict import Finding, VerdictName
from maxparity.serving.conclusions import mismatch_finding
from maxparity.serving.server.harness import IN_THE_TOKENIZER
from maxparity.verdict.graph_checks import undecided, why_uncompiled
from maxparity.verdict.result import PASSED, Result, failed, skipped, unsure
from maxparity.verdict.run_results import Evidence

NO_SERVER = "A PyTorch candidate has no server, tokenizer or template of its own."


def decoding(evidence: Evidence) -> Result:
    for serving in (serving for serving in evidence.servings if serving.verdict == "decode_state"):
        result = _differs("decode_state", "decoding", serving.findings[: len(serving.failures)])
        aspects = (row.aspect for row in serving.reached if row.state == "failed")
        return replace(result, aspect=next(aspects, None))
    for layers in (evidence.running, evidence.traced):
        if layers and not layers.diagnosis and (taps := layers.comparison.unrepeatable_taps):
            return failed("decode_state", "The same request gave two results.", [_varies(taps[0])])
    if reason := undecided(*evidence.servings):
        return unsure(reason)
    subchecks = [subcheck for serving in evidence.servings for subcheck in serving.subchecks]
    if any(
        subcheck.name == "incremental decode" and subcheck.state == "passed"
        for subcheck in subchecks
    ):
        return PASSED
    own = (subcheck.detail for subcheck in subchecks if subcheck.name == "decoding")
    return skipped(next(own, AFTER_A_FAULT))


def tokenizer(evidence: Evidence) -> Result:
    if evidence.plan.candidate.backend == "torch":
        return skipped(NO_SERVER, is_needed=False)
    if evidence.tokenizer:
        mismatches = evidence.tokenizer.mismatches
    elif evidence.served and _is_served(evidence):  # only the server has used it
        mismatches = [
            mismatch
            for mismatch in evidence.served.mismatches
            if mismatch.cause in IN_THE_TOKENIZER and mismatch.mode == "alone" and mismatch.repeats
        ]
    else:
        return skipped("With no traced graph, it is checked through the server.")
    findings = list(map(mismatch_finding, mismatches))
    return _differs("harness", "the tokenizer", findings) if findings else PASSED


def server(evidence: Evidence) -> Result:
    if evidence.plan.candidate.backend == "torch":
        return skipped(NO_SERVER, is_needed=False)
    serving = evidence.served
    if serving is None or not _is_served(evidence):
        return skipped(why_uncompiled(evidence.plan) or AFTER_A_FAULT)
    findings = serving.findings[len(serving.failures) :]
    if any(mismatch.repeats for mismatch in serving.mismatches):
        return _differs("harness", "the server", findings)
    return (
        unsure("The server answered wrongly once, and not again.", findings) if findings else PASSED
    )


def _is_served(evidence: Evidence) -> bool:
    return any(
        subcheck.name == "max serve" and subcheck.state != "not run"
        for subcheck in evidence.subchecks
    )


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
