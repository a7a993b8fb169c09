"""A finding is only as sure as the evaluator and the alignment behind it."""

from itertools import pairwise

from maxparity.records.diagnosis import Diagnosis
from maxparity.records.results import Comparison, Concern
from maxparity.records.sites import Match, name_sites, overlap
from maxparity.records.verdict import Finding


def with_doubts(finding: Finding, comparison: Comparison) -> Finding:
    """A replay would confirm the evaluator's own mistake as readily as the port's."""
    known = _concerning(finding, comparison, comparison.faulty_kernels)
    finding = finding.model_copy(update={"evidence": [*finding.evidence, *known]})
    if not (kinds := _concerning(finding, comparison, comparison.read_ops)):
        return finding
    doubt = (
        f" The evaluator computes {', '.join(kinds)} here from a reading of its source alone, so "
        "the difference may be the evaluator's. A compile settles that."
    )
    status = "suspected" if finding.status == "confirmed" else finding.status
    return finding.model_copy(update={"status": status, "detail": finding.detail + doubt})


def with_guessed_ends(finding: Finding, comparison: Comparison, matches: list[Match]) -> Finding:
    """The last of several modules may give only a part of a site's output, as a shared expert does.

    The rest then counts as glue, where some change can be found that cancels it.
    """
    spans = {match.reference for match in matches if match.is_span}
    before = {
        after.site: fault.site
        for fault, after in pairwise(comparison.faults)
        if fault.site in spans and after.glue and overlap(fault.site, after.site)
    }
    if finding.status != "confirmed" or not before.keys() >= set(finding.sites):
        return finding
    doubt = (
        f" This is not confirmed: {name_sites([before[site] for site in finding.sites])} differs "
        "too and is no single module of the candidate, so this may be a part of that difference."
    )
    return finding.model_copy(update={"status": "suspected", "detail": finding.detail + doubt})


def as_declared(diagnosis: Diagnosis, comparison: Comparison) -> Diagnosis:
    def explained(finding: Finding) -> Finding:
        line = (
            "It shows only in the declared types: with every 16-bit value widened to "
            "float32, the site agrees. Look for a value that needs float32, such as a position, "
            "a long sum or one that can overflow."
        )
        if held := _concerning(finding, comparison, comparison.rounding):
            line = f"The site holds {' and '.join(held)}, so it was judged in its declared types."
        return finding.model_copy(update={"evidence": [*finding.evidence, line]})

    return diagnosis.model_copy(update={"findings": list(map(explained, diagnosis.findings))})


def _concerning(finding: Finding, comparison: Comparison, concerns: list[Concern]) -> list[str]:
    faults = comparison.faults
    taps = {f.tap for f in faults if any(overlap(site, f.site) for site in finding.sites)}
    return [concern.what for concern in concerns if taps.intersection(concern.taps)]
