"""What a verdict does not cover, and what else a reader should know.

Whatever could hide a fault is an aspect's row in the coverage. Nothing here decides anything.
"""

from collections import Counter
from collections.abc import Mapping

from maxparity.records.coverage import Reach
from maxparity.records.results import Comparison
from maxparity.records.sites import name_sites
from maxparity.records.verdict import CheckName, NotChecked
from maxparity.verdict.coverage import aspect_of
from maxparity.verdict.result import Result
from maxparity.verdict.run_results import Evidence
from maxparity.verdict.summary import rest_of_model


def not_checked(
    evidence: Evidence, results: Mapping[CheckName, Result], coverage: list[Reach]
) -> list[NotChecked]:
    plan, gaps = evidence.plan, dict[str, str]()
    comparison = None if plan.candidate.unemulated else evidence.comparison
    if part := plan.candidate.model.part:
        key = "miniature" if plan.config["miniature"] else "layers"
        whole = f"Without '{key}', the whole model is checked."
        gaps[rest_of_model(evidence)] = f"This run took {part}. {whole}"
    if comparison:
        gaps |= _sites_left_out(comparison)
    skips = {check: result.reason for check, result in results.items() if result.state == "skipped"}
    gaps.update(skips.items())
    told = {aspect_of(check, plan) for check in skips if results[check].is_needed}
    for row in coverage:
        if row.state in ("unreached", "waived") and row.aspect not in told:
            gaps[row.aspect] = row.detail
    for skip in evidence.diagnosis.skipped if evidence.diagnosis else []:
        gaps[skip.check] = skip.reason
    gaps |= _of_compile(evidence) | (_of_serving(evidence, comparison) if comparison else {})
    return [NotChecked(check=check, reason=reason) for check, reason in gaps.items()]


def _of_compile(evidence: Evidence) -> dict[str, str]:
    gaps, plan = {}, evidence.plan
    if plan.traces and evidence.running is None:
        gaps["the compiled model's sublayers"] = (
            "The sublayers were judged in the traced graph, and a compiled model is judged by its "
            "logits. compile=always compiles them with taps."
        )
    if plan.unused_debug:
        gaps[f"MODULAR_DEBUG={','.join(plan.unused_debug)}"] = (
            "These options examine compiled code, and nothing was compiled."
        )
    return gaps


def _sites_left_out(comparison: Comparison) -> dict[str, str]:
    gaps = {}
    if comparison.hidden_sites:
        gaps[name_sites(comparison.hidden_sites)] = "A non-finite value upstream hides these sites."
    if comparison.unmatched:
        gaps[name_sites(comparison.unmatched)] = (
            "No module of the candidate could be matched to these, so a fault in one shows at the "
            "next site that is matched. Set 'alignment', or mark the values with tap()."
        )
    if comparison.unrouted:
        gaps[f"the routing of {name_sites(comparison.unrouted)}"] = (
            "No module returns the chosen experts, so a near-tie may show as a fault. Mark them "
            "with tap()."
        )
    if comparison.faults and comparison.inputs_at_fault:
        gaps[name_sites(fault.site for fault in comparison.faults)] = (
            "They differ in the dump, which the fault in the model's inputs or state spoils."
        )
    for concern in comparison.unknown_ops:
        gaps[name_sites(concern.sites)] = f"The evaluator does not know the op {concern.what}."
    return gaps


def _of_serving(evidence: Evidence, comparison: Comparison) -> dict[str, str]:
    left = [subcheck for subcheck in evidence.subchecks if subcheck.state == "not run"]
    gaps = {subcheck.name.removesuffix(" (traced)"): subcheck.detail for subcheck in left}
    for name in ("decoding", "long context"):  # each is listed as a check or an aspect
        gaps.pop(name, None)
    for subcheck in (s for s in evidence.subchecks if s.state != "not run"):
        gaps.pop(subcheck.name, None)  # the compiled model did what the traced one did not
    if comparison.padding:
        reason = "They are padding, beyond the tokenizer's ids."
        if comparison.padding_wins:
            reason += " At times one is the highest, so they must be masked."
        gaps[f"the last {comparison.padding} logits"] = reason
    return gaps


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
