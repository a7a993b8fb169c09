"""The checks `traced_graph` and `compiled_graph`: every site, and the logits of whole prompts."""

from collections.abc import Collection
from dataclasses import replace

from maxparity.records.coverage import AFTER_A_FAULT, Aspect
from maxparity.records.plan import Plan
from maxparity.records.results import Local
from maxparity.records.serving import ServingResult
from maxparity.records.sites import name_sites, overlap
from maxparity.records.verdict import Finding
from maxparity.verdict.attribution import of_running, of_traced
from maxparity.verdict.result import PASSED, Result, failed, skipped, unsure
from maxparity.verdict.run_results import Evidence, Layers

MOST_IN_SUMMARY = 4
MOST_FLIPS = 0.1  # the share of its choices that near-ties may excuse in a router
_NO_MODEL = "transformers cannot load the reference, so nothing can be replayed."


def traced_graph(evidence: Evidence) -> Result:
    plan, layers = evidence.plan, evidence.traced
    if plan.candidate.backend == "torch":
        return skipped("A PyTorch candidate has no traced graph.", is_needed=False)
    if layers is None:
        if plan.untraced and not plan.can_compile:
            return unsure(f"Nothing could be checked without a compile. {plan.untraced}")
        return skipped(plan.untraced or _NO_MODEL, is_needed=False)
    # Where the evaluator cannot speak, the sublayers of the compiled model do.
    is_needed, unreached = evidence.running is None, _unreached(evidence, layers)
    if layers.diagnosis:
        faults, settled = layers.comparison.faults, evidence.settled_taps
        findings = [
            finding.model_copy(update={"sites": sites})
            for finding in layers.diagnosis.findings
            if (sites := _unsettled(finding.sites, faults, settled))
        ]
        if findings or is_needed or unreached:
            findings = (findings or layers.diagnosis.findings * is_needed) + unreached
            return _differs(of_traced(evidence, layers, findings))
        where = name_sites(fault.site for fault in layers.comparison.faults)
        return skipped(f"At {where} the compiled model decides, and not the evaluator.", False)
    if unreached:
        return _differs(of_traced(evidence, layers, unreached), "weights")
    if (unknown := layers.comparison.unknown_ops) and not plan.candidate.unemulated:
        kinds = ", ".join(concern.what for concern in unknown)
        where = name_sites(site for concern in unknown for site in concern.sites)
        reason = f"The evaluator does not know {kinds}, so it cannot judge {where}."
        return replace(unsure(reason), is_needed=is_needed)
    return _doubt(evidence, layers) or _on_prompts(evidence.stepped, "traced graph") or PASSED


def _unsettled(sites: list[str], faults: list[Local], settled: Collection[str]) -> list[str]:
    """Leave out those where the compiled model decides. One with no tap goes with the others."""
    taps = {s: {f.tap for f in faults if overlap(s, f.site)} for s in sites}
    faulty = {site for site in sites if taps[site].difference(settled)}
    return [site for site in sites if site in faulty or not taps[site]] if faulty else []


def compiled_graph(evidence: Evidence) -> Result:
    layers, serving = evidence.running, evidence.served
    if layers and (layers.diagnosis or _unreached(evidence, layers)):
        findings = layers.diagnosis.findings if layers.diagnosis else []
        findings = of_running(evidence, layers, findings + _unreached(evidence, layers))
        if evidence.traced:
            return _differs(findings)
        return _differs(findings, "layers" if layers.diagnosis else "weights")
    if result := (layers and _doubt(evidence, layers)) or _on_prompts(serving, "untapped model"):
        return result
    if serving and any(
        r.name in ("teacher-forced", "pooling") and r.state == "passed" for r in serving.subchecks
    ):
        return PASSED
    if reason := undecided(serving):
        return unsure(reason)
    if not evidence.health.loads:
        return unsure(_unemulated(evidence.plan) or _NO_MODEL)
    return skipped(why_uncompiled(evidence.plan) or AFTER_A_FAULT)


def why_uncompiled(plan: Plan) -> str | None:
    candidate = plan.candidate
    if candidate.is_pretend:
        return f"This host lacks the GPUs ({candidate.devices}). Run it again where they are."
    if candidate.model.part and plan.compile == "never":
        return "Only the whole model is compiled to certify it."
    if candidate.backend == "max" and plan.compile == "never":
        return "This run was told not to compile. Run the target report with compile=auto."
    return None


def undecided(*servings: ServingResult | None) -> str | None:
    subchecks = (subcheck for serving in filter(None, servings) for subcheck in serving.subchecks)
    return next((subcheck.detail for subcheck in subchecks if subcheck.state == "undecided"), None)


def sites_agree(evidence: Evidence, layers: Layers) -> bool:
    return not (layers.comparison.unknown_ops or _doubt(evidence, layers))


def extent(evidence: Evidence, layers: Layers) -> str:
    tokens = sum(len(probe.ids) for probe in evidence.probes)
    return f"within noise of the reference at {_matched(layers)} sublayers on {tokens} tokens"


def _matched(layers: Layers) -> str:
    comparison = layers.comparison
    return f"{comparison.sublayers - len(comparison.unmatched)} of {comparison.sublayers}"


def _differs(findings: list[Finding], aspect: Aspect | None = None) -> Result:
    named = [
        name_sites(f.sites) + ("" if f.cause == "unknown" else f" ({f.cause}, {f.status})")
        for f in findings[:MOST_IN_SUMMARY]
    ]
    rest = len(findings) - len(named)
    sites = "; ".join(named) + (f"; and {rest} more" if rest else "")
    return failed(
        "graph", f"The candidate differs from the reference at {sites}.", findings, aspect
    )


def _unreached(evidence: Evidence, layers: Layers) -> list[Finding]:
    return [] if evidence.plan.candidate.unemulated else layers.comparison.unreached


def _unemulated(plan: Plan) -> str | None:
    scheme = plan.candidate.unemulated
    return scheme and f"No noise floor can be measured for {scheme}, so nothing is judged."


def _doubt(evidence: Evidence, layers: Layers) -> Result | None:
    """Say why layers with no fault of their own still cannot pass."""
    comparison = layers.comparison
    if reason := _unemulated(evidence.plan):
        return unsure(reason)
    if comparison.faults:
        return unsure("Other token ids or an earlier request spoilt the dump of the layers.")
    if not comparison.covered:
        logits = "" if comparison.logits else ", and the logits could not"
        return unsure(
            f"Only {_matched(layers)} sublayers could be matched to the reference's{logits}."
        )
    if comparison.noisy_sites:
        return unsure(
            f"At {name_sites(comparison.noisy_sites)} the error is large, and the reference's own "
            "noise is too, so agreement cannot be told from a fault. Try a wider encoding."
        )
    if flipped := [r.site for r in comparison.routing if r.flips > MOST_FLIPS * r.tokens]:
        sites = name_sites(flipped)
        return unsure(f"Too many choices of experts differ at {sites} to call it noise.")
    if not comparison.logits_within_noise:
        return unsure("No single site is at fault, yet the logits differ by more than the noise.")
    is_served = any(r.name == "max serve" and r.state == "passed" for r in evidence.subchecks)
    if comparison.padding_wins and not is_served:
        return unsure("The highest logit can lie in the vocabulary's padding. Mask the padding.")
    return None


def _on_prompts(serving: ServingResult | None, model: str) -> Result | None:
    if serving is None or serving.verdict != "graph":
        return None
    findings = serving.findings[: len(serving.failures) or None]
    if far := [failure for failure in serving.failures if failure.far]:
        where = name_sites(site for finding in findings for site in finding.sites) or "its output"
        reason = f"By position {far[0].miss.position}, the candidate differs from the reference at"
        return failed("graph", f"{reason} {where}.", findings, "long_context")
    reason = f"The dump matches the reference, and the {model} on a prompt does not."
    return failed("graph", reason, findings)
