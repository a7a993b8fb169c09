"""From the evidence to the verdict. `parity` needs every check to have passed."""

from collections.abc import Callable, Mapping

from maxparity.checks import embedding_checks, graph_checks, serving_checks
from maxparity.checks.baseline_check import with_baseline
from maxparity.checks.caveats import lengths_beyond, not_checked, notes_of
from maxparity.checks.evidence import Evidence
from maxparity.checks.max_checks import with_checks
from maxparity.checks.result import CHECK_NAMES, Result, fold, skipped
from maxparity.records.verdict import CheckName, Finding, NotChecked, Verdict, VerdictName
from maxparity.tasks import TASKS

CHECKS: dict[CheckName, Callable[[Evidence], Result]] = {
    "traced_graph": graph_checks.traced_graph,
    "compiled_graph": graph_checks.compiled_graph,
    "decoding": serving_checks.decoding,
    "tokenizer": serving_checks.tokenizer,
    "server": serving_checks.server,
}
_NEEDLESS = "It does not apply to this kind of model."
_LEFT: dict[CheckName, str] = {
    "decoding": "decoding",
    "compiled_graph": "the compiled model",
    "server": "the server",
}


def decide(evidence: Evidence) -> Verdict:
    task = TASKS[evidence.plan.reference.model.task]
    needed, checks = task.checks, CHECKS if task.generates else CHECKS | embedding_checks.CHECKS
    results = {
        name: check(evidence) if name in needed else skipped(_NEEDLESS, is_needed=False)
        for name, check in checks.items()
    }
    name, decisive = fold({check: results[check] for check in needed})
    has_failure = decisive is not None and decisive.state == "failed"
    if evidence.health.problems or not (evidence.validation.passed or has_failure):
        return _nothing_concluded(evidence)
    skips = [
        NotChecked(check=check, reason=result.reason)
        for check, result in results.items()
        if result.state == "skipped"
    ]
    verdict = Verdict(
        verdict=name,
        summary=_summary(evidence, results, decisive),
        checked={check: result.state for check, result in results.items()},
        findings=_findings(results, decisive),
        not_checked=not_checked(evidence, skips),
        notes=notes_of(evidence),
    )
    is_judged = not evidence.plan.candidate.unemulated
    verdict = with_checks(with_baseline(verdict, evidence) if is_judged else verdict, evidence)
    return _of_a_part(verdict, evidence)


def _of_a_part(verdict: Verdict, evidence: Evidence) -> Verdict:
    """Whatever passes on a part of the model, the rest may still be wrong."""
    if not (part := evidence.plan.candidate.model.part):
        return verdict
    key = "miniature" if evidence.plan.config["miniature"] else "layers"
    gap = NotChecked(
        check="the real weights" if key == "miniature" else "the later layers",
        reason=f"This run took {part}. Without '{key}', the whole model is checked.",
    )
    changes = {
        "verdict": "inconclusive" if verdict.verdict == "parity" else verdict.verdict,
        "summary": f"{verdict.summary} This run took {part}, so {gap.check} were not checked.",
        "not_checked": [gap, *verdict.not_checked],
    }
    return verdict.model_copy(update=changes)


def _findings(results: Mapping[CheckName, Result], decisive: Result | None) -> list[Finding]:
    """A fault that two checks find is told once, by the first."""
    findings: list[Finding] = []
    for result in (*filter(None, [decisive]), *results.values()):
        told = {(site, bool(f.condition)) for f in findings for site in f.sites or [f.cause]}
        findings += [
            f
            for f in result.findings
            if any((site, bool(f.condition)) not in told for site in f.sites or [f.cause])
        ]
    return findings


def _summary(
    evidence: Evidence, results: Mapping[CheckName, Result], decisive: Result | None
) -> str:
    layers, plan = evidence.shown, evidence.plan
    if layers is None:
        if plan.untraced and not plan.can_compile:
            return f"Nothing could be checked without a compile. {plan.untraced}"
        if evidence.baseline and not plan.candidate.unemulated:
            return "The layers match; decoding and serving need a Hugging Face model to be checked."
    if decisive and (decisive.state == "failed" or decisive.is_unsure or layers is None):
        return decisive.reason
    assert layers is not None
    tokens = sum(len(probe.ids) for probe in evidence.probes)
    matched, beyond = graph_checks.matched(layers), lengths_beyond(evidence)
    extent = f"within noise of the reference at {matched} sublayers on {tokens} tokens"
    if beyond:
        named = " and ".join(f"{key} ({length})" for key, length in beyond.items())
        extent += f", though no probe passes {named}"
    if decisive is None:
        passed = [subcheck.name for subcheck in evidence.subchecks if subcheck.state == "passed"]
        kinds = "decode and max serve" if "max serve" in passed else "decode"
        kinds = kinds if evidence.generates else kinds.replace("decode", "embedding")
        return f"The candidate is {extent}, and passes {len(passed)} {kinds} checks."
    remaining = " and ".join(text for c, text in _LEFT.items() if results[c].state != "passed")
    remaining = remaining if evidence.generates else remaining.replace("decoding", "pooling")
    if results["traced_graph"].state != "passed":
        return f"The candidate is {extent}. Not checked: {remaining}. {decisive.reason}"
    return f"The graph is right: it is {extent}. Still to check: {remaining}. {decisive.reason}"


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
    return Verdict(
        verdict=name,
        summary=f"{what}, so nothing is concluded about the candidate.",
        checked=dict.fromkeys(CHECK_NAMES, "skipped"),
        findings=[
            Finding(sites=[], cause=cause, status="unexplained", detail=detail, fix=fix)
            for detail in details
        ],
        not_checked=[
            NotChecked(check=check, reason=f"{what}.") for check in ("the candidate", *CHECK_NAMES)
        ],
        notes=evidence.health.notes,
    )
