"""The checks of an encoder past its layers. `decoding` stands for its pooling and its batches."""

from collections.abc import Callable

from maxparity.records.coverage import AFTER_A_FAULT
from maxparity.records.serving import ServingResult
from maxparity.records.verdict import CheckName
from maxparity.serving.embeddings import MIXED_BATCH, POOLING, SERVER, TOKENS
from maxparity.verdict.graph_checks import why_uncompiled
from maxparity.verdict.result import PASSED, Result, failed, skipped, unsure
from maxparity.verdict.run_results import Evidence
from maxparity.verdict.serving_checks import NO_SERVER

_OF_TOKENS = ("prompt_tokens", "truncation")


def _of(servings: list[ServingResult], names: tuple[str, ...], what: str) -> Result | None:
    """Return None if the first of those subchecks has not run."""
    found = [(s, own) for s in servings for own in s.subchecks if own.name in names]
    for serving in (serving for serving, own in found if own.state == "failed"):
        findings = [f for f in serving.findings if (f.cause in _OF_TOKENS) == (TOKENS in names)]
        causes = ", ".join(finding.cause for finding in findings)
        reason = f"The layers are not at fault, and {what} differs from the reference: {causes}."
        aspect = next((row.aspect for row in serving.reached if row.state == "failed"), None)
        return failed("harness" if TOKENS in names else serving.verdict, reason, findings, aspect)
    for _, own in (pair for pair in found if pair[1].state == "undecided"):
        return unsure(own.detail)
    return (
        PASSED if any((own.name, own.state) == (names[0], "passed") for _, own in found) else None
    )


def _pooling(evidence: Evidence) -> Result:
    return _of(evidence.servings, (POOLING, MIXED_BATCH), "the embedding") or skipped(AFTER_A_FAULT)


def _tokenizer(evidence: Evidence) -> Result:
    if evidence.plan.candidate.backend == "torch":
        return skipped(NO_SERVER, is_needed=False)
    name = TOKENS if evidence.plan.traces else SERVER
    return _of(evidence.servings, (name,), "the tokenizer") or skipped(AFTER_A_FAULT)


def _server(evidence: Evidence) -> Result:
    if evidence.plan.candidate.backend == "torch":
        return skipped(NO_SERVER, is_needed=False)
    found = _of(evidence.servings, (SERVER,), "the server")
    return found or skipped(why_uncompiled(evidence.plan) or AFTER_A_FAULT)


CHECKS: dict[CheckName, Callable[[Evidence], Result]] = {
    "decoding": _pooling,
    "tokenizer": _tokenizer,
    "server": _server,
}
