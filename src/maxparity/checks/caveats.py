"""What a verdict does not cover, and what else a reader should know."""

from collections import Counter

from maxparity.checks.evidence import Evidence
from maxparity.compare.floor import SPARED
from maxparity.diagnose.serving.scenarios import LONGEST_FULL
from maxparity.records.naming import name_sites
from maxparity.records.results import Comparison
from maxparity.records.verdict import NotChecked
from maxparity.store.sampling import WHOLE_UP_TO


def not_checked(evidence: Evidence, skips: list[NotChecked]) -> list[NotChecked]:
    """`skips` are the checks that did not run, or could not decide."""
    comparison = None if evidence.plan.candidate.unemulated else evidence.comparison
    before = _sites_left_out(comparison) if comparison else {}
    after = _of_compile(evidence) | (_limits(evidence, comparison) if comparison else {})
    first, last = (
        [NotChecked(check=check, reason=reason) for check, reason in gaps.items() if check]
        for gaps in (before, after)
    )
    return first + skips + (evidence.diagnosis.skipped if evidence.diagnosis else []) + last


def _of_compile(evidence: Evidence) -> dict[str, str]:
    gaps, plan = {}, evidence.plan
    if plan.traces and evidence.running is None:
        gaps["the compiled model's sublayers"] = (
            "The sublayers were judged in the traced graph. compile=always compiles them with taps."
        )
    if plan.unused_debug:
        gaps[f"MODULAR_DEBUG={','.join(plan.unused_debug)}"] = (
            "These options examine compiled code, and nothing was compiled."
        )
    return gaps


def _sites_left_out(comparison: Comparison) -> dict[str, str]:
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
        audited = " Only their weights were audited." * (routing.site not in comparison.unaudited)
        gaps[f"experts {routing.unused_experts} of {routing.site}"] = (
            f"No token was routed to them.{audited}"
        )
    if comparison.unaudited:
        gaps[f"the weights of {name_sites(comparison.unaudited)} that no probe uses"] = (
            "The candidate holds them in a layout that the weights audit cannot read."
        )
    if comparison.faults and comparison.inputs_at_fault:
        gaps[name_sites(fault.site for fault in comparison.faults)] = (
            "They differ in the dump, which the fault in the model's inputs or state spoils."
        )
    for concern in comparison.unknown_ops:
        gaps[name_sites(concern.sites)] = f"The evaluator does not know the op {concern.what}."
    for concern in comparison.rounding:
        gaps[f"small faults at {name_sites(concern.sites)}"] = (
            f"These sites hold {concern.what}, so they were held to the encoding's noise, and not "
            "to float32's."
        )
    return gaps


def _limits(evidence: Evidence, comparison: Comparison) -> dict[str, str]:
    left = [subcheck for subcheck in evidence.subchecks if subcheck.state == "not run"]
    gaps = {subcheck.name.removesuffix(" (traced)"): subcheck.detail for subcheck in left}
    gaps.pop("decoding", None)  # it is listed as a check
    for subcheck in (s for s in evidence.subchecks if s.state != "not run"):
        gaps.pop(subcheck.name, None)  # the compiled model did what the traced one did not
    is_mixture = comparison.routing or comparison.unrouted
    if is_mixture and evidence.plan.candidate.arithmetic != "float32":
        gaps["lone tokens in decoding and serving"] = (
            f"Up to {SPARED:.0%} of a check's logits, and at least one row, may differ, as they do "
            "when a near-tie of experts flips."
        )
    if comparison.padding:
        gaps[f"the last {comparison.padding} logits"] = (
            "They are padding, beyond the tokenizer's ids."
            + " At times one is the highest, so they must be masked." * comparison.padding_wins
        )
    if comparison.sampled:
        gaps[f"the early tokens of {', '.join(comparison.sampled)}, site by site"] = (
            "They are compared at each token mixer and after each block, and not at the other "
            "sites or the head."
            + f" Set all_rows=true to keep all of a probe of up to {WHOLE_UP_TO} tokens."
            * (not evidence.plan.all_rows)
        )
    reason = "No probe is longer. Add one with 'prompts'."
    if _reaches_the_end(evidence):
        reason = f"Only the logits at the end of max_length were compared there. {reason}"
    gaps[f"positions above {comparison.longest_position}"] = reason
    for key, length in lengths_beyond(evidence).items():
        name = "the sliding window" if key == "sliding_window" else f"what happens at {key}"
        gaps[name] = f"It is {length} tokens. " + (
            f"Add a prompt of nearly that length, or set it to {LONGEST_FULL} or less."
            if key == "max_length"
            else "Raise max_length in max_args past it."
        )
    return gaps


def lengths_beyond(evidence: Evidence) -> dict[str, int]:
    """Return the lengths at which the model changes its ways, and that nothing ran past."""
    limit = evidence.plan.candidate.max_length
    longest = max(len(probe.ids) for probe in evidence.probes)
    reached = max(longest, limit - 1 if _reaches_the_end(evidence) else 0)
    beyond = {n.key: n.tokens for n in evidence.health.lengths if n.tokens >= reached}
    return beyond | ({"max_length": limit} if limit > max(LONGEST_FULL, longest + 32) else {})


def _reaches_the_end(evidence: Evidence) -> bool:
    return (
        evidence.generates
        and bool(evidence.servings)
        and evidence.plan.candidate.max_length <= LONGEST_FULL
    )


def notes_of(evidence: Evidence) -> list[str]:
    notes = evidence.plan.warnings + _device_notes(evidence) + evidence.health.notes
    if (comparison := evidence.comparison) is None or evidence.plan.candidate.unemulated:
        return notes
    notes += evidence.trace_notes + [
        note for serving in evidence.servings for note in serving.notes
    ]
    if not evidence.validation.passed:
        notes.append("The comparison fails on the compiled control, so no tapped model was judged.")
    if suspects := evidence.validation.suspect_sites:
        notes.append(
            f"On the control model the dumpers work, yet {name_sites(suspects)} differs from its "
            "reference. MAX itself is suspect."
        )
    notes += _text_notes(comparison) + _matching_notes(evidence, comparison)
    notes += _config_notes(comparison)
    if evidence.own_decoding and evidence.own_decoding.note:
        notes.append(evidence.own_decoding.note)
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


def _device_notes(evidence: Evidence) -> list[str]:
    plan, notes = evidence.plan, []
    candidate, target = plan.candidate, plan.candidate.target
    if evidence.preflight.choice:
        notes.append(
            f"The model runs as {candidate.encoding} on {candidate.devices}, since it does not as "
            f"{plan.choices[0].encoding} on {plan.choices[0].devices}. {evidence.preflight.refusal}"
        )
    if target and candidate.is_pretend:
        count = candidate.devices.count(",") + 1
        notes.append(
            f"This host lacks the GPUs, so the graph was traced for {count} pretend "
            f"{target.name}{'s' * (count > 1)} and evaluated on the CPU. Nothing ran on a GPU."
        )
    if target and target.is_guess and plan.traces:
        named = plan.config.get("gpu_type")
        why = f"gpu_type '{named}' is not one that we know" if named else "No gpu_type is set"
        notes.append(f"{why}, so the graph was traced as for an {target.name}.")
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


def _config_notes(comparison: Comparison) -> list[str]:
    return [
        f"The candidate's config has {pair.name} = {pair.candidate}, the "
        f"reference's {pair.reference}."
        for pair in comparison.settings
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
