"""What a verdict does not cover, and what else a reader should know."""

from collections import Counter

from maxparity.compare.floor import SPARED
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.naming import name_sites
from maxparity.records.results import Comparison
from maxparity.records.verdict import NotChecked
from maxparity.report.evidence import Evidence
from maxparity.store.sampling import SAMPLE, WHOLE_UP_TO


def not_checked(evidence: Evidence, comparison: Comparison) -> list[NotChecked]:
    gaps = {
        name_sites(comparison.hidden_sites): "A non-finite value upstream hides these sites.",
        name_sites(comparison.unmatched): (
            "No module of the candidate could be matched to these, so they were checked only "
            "together with their neighbours. Set 'alignment', or mark the values with tap()."
        ),
        "the routing of " * bool(comparison.unrouted) + name_sites(comparison.unrouted): (
            "No module returns the chosen experts, so a near-tie may show as a fault. Mark them "
            "with tap()."
        ),
    }
    for routing in (routing for routing in comparison.routing if routing.unused_experts):
        gaps[f"experts {routing.unused_experts} of {routing.site}"] = "No token was routed to them."
    if comparison.faults and comparison.inputs_at_fault:
        gaps[name_sites(fault.site for fault in comparison.faults)] = (
            "They differ in the dump, which the fault in the model's inputs or state spoils."
        )
    if evidence.ladder:
        gaps |= {r.name: r.detail for r in evidence.ladder.rungs if r.state == "not run"}
    else:
        gaps["incremental decode and max serve"] = "They are checked once every site matches."
    if (
        comparison.routing or comparison.unrouted
    ) and evidence.plan.candidate.arithmetic != "float32":
        gaps["lone tokens in decoding and serving"] = (
            f"Up to {SPARED:.0%} of a check's logits, and at least one row, may differ, as they do "
            "when a near-tie of experts flips."
        )
    if comparison.padding:
        gaps[f"the last {comparison.padding} logits"] = (
            "They are padding, beyond the tokenizer's ids."
            + " At times one is the highest, so they must be masked." * comparison.padding_wins
        )
    if comparison.longest_position >= WHOLE_UP_TO:
        gaps[f"most tokens of probes longer than {WHOLE_UP_TO}"] = (
            f"Outside attention and other token mixers, only their last {SAMPLE} are compared."
        )
    window, longest = evidence.plan.reference.model.sliding_window, comparison.longest_position
    gaps[f"positions above {longest}"] = "No probe is longer. Add one with 'prompts'."
    if window and window > longest:
        gaps["the sliding window"] = f"It is {window} tokens. Raise max_length in max_args past it."
    return [NotChecked(check=check, reason=reason) for check, reason in gaps.items() if check]


def notes_of(evidence: Evidence, comparison: Comparison) -> list[str]:
    notes = evidence.health.notes + (evidence.ladder.notes if evidence.ladder else [])
    if suspects := evidence.validation.suspect_sites:
        notes.append(
            f"On the control model the dumpers work, yet {name_sites(suspects)} differs from its "
            "reference. MAX itself is suspect."
        )
    notes += _text_notes(comparison) + _matching_notes(evidence, comparison)
    if evidence.diagnosis:
        notes += _config_notes(evidence.diagnosis)
    if comparison.same_token_ids is False:
        notes.append("Other token ids reached the candidate's embedding than were sent to it.")
    if comparison.equivalent_sites:
        notes.append(
            f"{name_sites(comparison.equivalent_sites)} differs from the reference in a way that "
            "the next module undoes, so it is no fault."
        )
    if rows := [row for row in evidence.local if row.tokens]:
        notes.append(
            f"A fault is seen at every site from a relative size of "
            f"{max(row.visible for row in rows):.0e} if it touches most tokens, and of "
            f"{max(row.widest for row in rows):.0e} if it touches one."
        )
    return notes


def _text_notes(comparison: Comparison) -> list[str]:
    differing = [found for found in comparison.divergences if found.step is not None]
    is_noise = not comparison.faults and comparison.logits_within_noise
    return [
        f"Greedy text first differs at token {d.step} of probe {d.probe}, after {d.context!r}: "
        f"{d.candidate_token!r} for the reference's {d.reference_token!r}."
        + " The logits there are within noise, so it is a near-tie and no fault."
        * is_noise
        for d in differing[:1] + [d for d in differing[1:] if d.probe.startswith("user")]
    ]


def _config_notes(diagnosis: Diagnosis) -> list[str]:
    return [
        f"The candidate's config has {pair.name} = {pair.candidate}, the "
        f"reference's {pair.reference}."
        for pair in diagnosis.settings
        if pair.reference not in ("", pair.candidate)
    ]


def _matching_notes(evidence: Evidence, comparison: Comparison) -> list[str]:
    notes, ways = [], Counter(match.how for match in evidence.matches)
    if ways.keys() - {"name"}:
        counts = ", ".join(f"{count} by {how}" for how, count in ways.items())
        notes.append(f"Modules were matched: {counts}. The key 'alignment' overrides a match.")
    if routing := comparison.routing:
        flips, tokens = sum(r.flips for r in routing), sum(r.tokens for r in routing)
        notes.append(
            f"The candidate's experts are not the reference's for {flips} of {tokens} choices "
            f"({flips / tokens:.1%}). Each mixture was replayed with the candidate's."
        )
    return notes
