"""What the control, the alignment and a standalone script add to a finding in the graph."""

from maxparity.records.sites import family, overlap
from maxparity.records.verdict import Finding
from maxparity.store.layout import SCRIPT
from maxparity.verdict.run_results import Evidence, Layers

_SUSPECT = "Stock MAX fails at this kind of site on the control too, so the fault may be MAX's."
_STOCK = "The architecture is MAX's own, with no code of yours."
_PARTED = "The traced graph agrees with the reference here, so the fault arises in the compile."


def of_traced(evidence: Evidence, layers: Layers, findings: list[Finding]) -> list[Finding]:
    lines = [_STOCK] if _is_stock(evidence) else []
    return [_noted(_qualified(finding, evidence, layers), *lines) for finding in findings]


def of_running(evidence: Evidence, layers: Layers, findings: list[Finding]) -> list[Finding]:
    comparison, isolated = layers.comparison, evidence.isolated
    parted = {
        fault.site: fault.tap for fault in comparison.faults if fault.tap in comparison.parted
    }

    def attributed(finding: Finding) -> Finding:
        taps = [tap for site, tap in parted.items() if any(overlap(site, s) for s in finding.sites)]
        if not taps:
            return _noted(finding, _STOCK) if _is_stock(evidence) else finding
        if isolated is None or not any(family(tap) == family(isolated.tap) for tap in taps):
            return _noted(finding, _PARTED)
        finding = _noted(finding, _PARTED, isolated.detail)
        fix = f"Leave the port alone, and send Modular the folder {SCRIPT}/ beside this report."
        changes = {"owner": "max", "fix": fix, "source": isolated.source or finding.source}
        return finding.model_copy(update=changes) if isolated.op else finding

    return [attributed(_qualified(finding, evidence, layers)) for finding in findings]


def _qualified(finding: Finding, evidence: Evidence, layers: Layers) -> Finding:
    suspects = tuple(family(site) for site in evidence.validation.suspect_sites)
    if any(family(site).startswith(suspects) for site in finding.sites):
        finding = _noted(finding, _SUSPECT)
    guessed = {match.reference: match for match in layers.matches if match.how == "order"}
    if finding.status != "confirmed" and (site := finding.sites[0]) in guessed:
        line = f"{site} was matched to {guessed[site].candidate} by order alone. Check that."
        finding = _noted(finding, line)
    return finding


def _is_stock(evidence: Evidence) -> bool:
    candidate = evidence.plan.candidate
    is_same = candidate.model.files == evidence.plan.reference.model.files
    return (
        candidate.backend == "max" and is_same and not (candidate.port or candidate.max_arg_files)
    )


def _noted(finding: Finding, *lines: str) -> Finding:
    return finding.model_copy(update={"evidence": [*finding.evidence, *lines]})
