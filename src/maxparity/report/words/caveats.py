"""What a verdict does not cover, and what else a reader should know.

Whatever could hide a fault is a row of the coverage. Nothing here decides anything.
"""

from collections import Counter
from collections.abc import Iterator

from maxparity.records.evidence.checks import OfBaseline
from maxparity.records.results import Comparison
from maxparity.records.sites import name_sites
from maxparity.records.verdict import Finding
from maxparity.report.words.registry import counted
from maxparity.report.words.remarks import sentence
from maxparity.report.words.serving import not_run
from maxparity.verdict.run_results import RunResults


def sites_left_out(comparison: Comparison) -> Iterator[tuple[str, str]]:
    if comparison.hidden_sites:
        yield name_sites(comparison.hidden_sites), "A non-finite value upstream hides these sites."
    if comparison.unmatched:
        reason = (
            "No module of the candidate could be matched to these, so a fault in one shows at the "
            "next site that is matched. Set 'alignment', or mark the values with tap()."
        )
        yield name_sites(comparison.unmatched), reason
    if comparison.unrouted:
        reason = (
            "No module returns the chosen experts, so a near-tie may show as a fault. Mark them "
            "with tap()."
        )
        yield f"the routing of {name_sites(comparison.unrouted)}", reason
    if comparison.faults and comparison.inputs_at_fault:
        reason = "They differ in the dump, which the fault in the model's inputs or state spoils."
        yield name_sites(fault.site for fault in comparison.faults), reason
    for concern in comparison.unknown_ops:
        yield name_sites(concern.sites), f"The evaluator does not know the op {concern.what}."


def other_gaps(run: RunResults) -> Iterator[tuple[str, str]]:
    for skip in run.diagnosis.skipped if run.diagnosis else []:
        yield skip.check, skip.reason
    if run.plan.traces and run.running is None:
        reason = (
            "The sublayers were judged in the traced graph, and a compiled model is judged by its "
            "logits. compile=always compiles them with taps."
        )
        yield "the compiled model's sublayers", reason
    if run.plan.unused_debug:
        reason = "These options examine compiled code, and nothing was compiled."
        yield f"MODULAR_DEBUG={','.join(run.plan.unused_debug)}", reason
    if not (run.comparison and run.is_judged):
        return
    yield from not_run(*run.servings).items()
    if padding := run.comparison.padding:
        reason = "They are padding, beyond the tokenizer's ids."
        if run.comparison.padding_wins:
            reason += " At times one is the highest, so they must be masked."
        yield f"the last {padding} logits", reason


def notes_of(run: RunResults, findings: list[Finding]) -> list[str]:
    notes = [*_of_baseline(run), *run.plan.warnings, *_of_devices(run), *run.health.notes]
    if run.comparison and run.is_judged:
        servings = filter(None, [*run.servings, run.own_decoding])
        notes += run.trace_notes
        notes += [sentence(note) for serving in servings for note in serving.notes]
        notes += [*_of_control(run), *_of_texts(run.comparison), *_of_layers(run, run.comparison)]
    notes += [f"{check.name}: {check.message}" for check in run.checks if not check.fired]
    return notes + _recommendations(run, findings)


def _of_baseline(run: RunResults) -> Iterator[str]:
    against, baseline = run.baseline, run.plan.baseline
    if not (against and baseline and run.is_judged):
        return
    name = f"the reference ({baseline.name})"
    if against.problems:
        yield sentence(OfBaseline.BASELINE_UNMATCHED.of(name=baseline.name))
    elif against.suspects and run.comparison and not run.diagnosis:
        yield f"The Hugging Face model sides with the candidate, so doubt {name} first."
    elif against.suspects:
        yield sentence(OfBaseline.BASELINE_DIFFERS.of(name=baseline.name, site=against.suspects[0]))
    else:
        gap = max((row.max_difference for row in against.taps), default=0)
        close = f"no value differs by more than {gap:.1e}" if gap else "every value is identical"
        yield f"The candidate agrees with {name} at {len(against.taps)} taps: {close}."


def _of_devices(run: RunResults) -> Iterator[str]:
    plan, candidate, target = run.plan, run.plan.candidate, run.plan.candidate.target
    if run.preflight.choice:
        yield (
            f"The model runs as {candidate.encoding} on {candidate.devices}, since it does not as "
            f"{plan.choices[0].encoding} on {plan.choices[0].devices}. {run.preflight.refusal}"
        )
    if target and candidate.is_pretend:
        gpus = counted(candidate.device_count, f"pretend {target.name}")
        yield (
            f"This host lacks the GPUs, so the graph was traced for {gpus} and evaluated on the "
            "CPU. Nothing ran on a GPU."
        )
    if target and target.is_guess and plan.traces:
        traced = f"so the graph was traced as for an {target.name}."
        if named := plan.config.get("gpu_type"):
            yield (
                f"gpu_type '{named}' is not one that we know, {traced} Give its architecture "
                "instead, as in gpu_type=sm_89 or gpu_type=gfx942."
            )
        else:
            yield f"No gpu_type is set, {traced}"


def _of_control(run: RunResults) -> Iterator[str]:
    if not run.validation.passed:
        yield "The comparison fails on the compiled control, so no tapped model was judged."
    if suspects := run.validation.suspect_sites:
        yield (
            f"On the control model the dumpers work, yet {name_sites(suspects)} differs from its "
            "reference. MAX itself is suspect."
        )


def _of_texts(comparison: Comparison) -> Iterator[str]:
    differing = [found for found in comparison.divergences if found.step is not None]
    for d in differing[:1] + [d for d in differing[1:] if d.probe.startswith("user")]:
        note = (
            f"Greedy text first differs at token {d.step} of probe {d.probe}, after {d.context!r}: "
            f"{d.candidate_token!r} for the reference's {d.reference_token!r}."
        )
        if not comparison.faults and comparison.logits_within_noise:
            note += " The logits there are within noise, so it is a near-tie and no fault."
        yield note


def _of_layers(run: RunResults, comparison: Comparison) -> Iterator[str]:
    ways = Counter(match.how for match in run.matches)
    if ways.keys() - {"name"}:
        counts = ", ".join(f"{count} by {how}" for how, count in ways.items())
        yield f"Modules were matched: {counts}. The key 'alignment' overrides a match."
    if routing := comparison.routing:
        flips, tokens = sum(r.flips for r in routing), sum(r.tokens for r in routing)
        yield (
            f"The candidate's experts are not the reference's for {flips} of {tokens} choices "
            f"({flips / tokens:.1%}). Each mixture was replayed with the candidate's."
        )
    for pair in comparison.settings:
        if pair.reference not in ("", pair.candidate):
            yield (
                f"The candidate's config has {pair.name} = {pair.candidate}, the reference's "
                f"{pair.reference}."
            )
    if comparison.same_token_ids is False:
        yield "Other token ids reached the candidate's embedding than were sent to it."
    if comparison.equivalent_sites:
        yield (
            f"{name_sites(comparison.equivalent_sites)} differs from the reference in a way that "
            "the next module undoes, so it is no fault."
        )
    if rows := [row for row in run.local if row.tokens]:
        yield (
            f"A fault is seen at every site from a relative size of "
            f"{max(row.visible for row in rows):.0e} if it touches most tokens, and of "
            f"{max(row.widest for row in rows):.0e} if it touches one."
        )


def _recommendations(run: RunResults, findings: list[Finding]) -> list[str]:
    """Name those of MAX's own checks that could say more."""
    if run.comparison is None or not run.plan.can_compile:
        return []
    served = [fault for serving in filter(None, run.servings) for fault in serving.faults]
    non_finite = any(fault.state == "non_finite" for fault in run.comparison.faults)
    non_finite |= any(fault.is_non_finite for fault in served)
    varies = bool(run.comparison.unrepeatable_taps) or any(not fault.repeats for fault in served)
    is_explained = all(finding.status == "confirmed" for finding in findings)
    wanted = {
        "nan_check": non_finite,
        "uninitialized_read_check": varies or (non_finite and not is_explained),
    }
    return [
        f"Run the target {name}, or set debug={name}, to have MAX name the op and its Python line. "
        "It costs a compile."
        for name, applies in wanted.items()
        if applies and name not in run.plan.checks
    ]
