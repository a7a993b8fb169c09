"""The catalogue as a search: at each faulty tap, the known mistakes that reproduce the fault."""

from collections.abc import Mapping

from maxparity.compare.match.matching import is_within
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.figures import Figures
from maxparity.diagnose.catalogue.causes.shared_input import explain_sequence
from maxparity.diagnose.catalogue.causes.weights import weight_differences
from maxparity.diagnose.catalogue.causes.wiring import explain_sums
from maxparity.diagnose.catalogue.faulty_modules import FaultyModules
from maxparity.diagnose.catalogue.mistake import WeightDifference
from maxparity.diagnose.catalogue.module_search import ModuleSearch
from maxparity.diagnose.catalogue.reference_lines import glue_lines
from maxparity.diagnose.catalogue.unexplained import unexplained
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.skipping import Skipped
from maxparity.diagnose.weights.audit import Audit
from maxparity.records.diagnosis import AuditRow, Diagnosis
from maxparity.records.evidence.catalogue import KnownMistake, ReferenceCode, RepeatedCalls
from maxparity.records.evidence.hypothesis import Doubt, Hypothesis, Reason
from maxparity.records.results import Local
from maxparity.records.taps import LOGITS, Tap
from maxparity.records.verdict import Source
from maxparity.reference.replay.evaluations import Evaluation
from maxparity.reference.replay.formulas import formulas_at
from maxparity.reference.replay.isolated import Replay
from maxparity.reference.replay.tape import Locate


def search_catalogue(run: FaultyRun, figures: Figures) -> Diagnosis:
    """A fault is replayed in the evaluation that showed it. The first one's audit is reported."""
    found, audits = list[Hypothesis](), []
    first, declared = run.evaluations.first, run.evaluations.declared
    for evaluation, is_declared in ((first, False), (declared, True)):
        faults = [fault for fault in run.comparison.faults if fault.is_declared == is_declared]
        if faults and evaluation:
            audit = Audit(evaluation.replay.runner, evaluation.sides)
            differences = weight_differences(audit, run.skipped)
            found += _explain(faults, differences, evaluation, run, figures)
            rows = _audit_rows(audit, differences, faults, evaluation.sides)
            audits.append((len(audit.weights), rows))
    count, rows = audits[0]
    return Diagnosis(hypotheses=found, weights_audited=count, weights=rows)


def _explain(
    faults: list[Local],
    differences: list[WeightDifference],
    evaluation: Evaluation,
    run: FaultyRun,
    figures: Figures,
) -> list[Hypothesis]:
    """Give a hypothesis for each fault and mistake, or one that the fault is unexplained."""
    sides, replay, skipped = evaluation.sides, evaluation.replay, run.skipped
    modules = FaultyModules(faults, run.probes_by_tap, sides, replay, differences)
    found = ModuleSearch(modules, figures, skipped).explain(faults)
    in_glue = [f for f in faults if f.glue and f.state == "fault" and not modules.can_replay(f)]
    found += _explain_glue(in_glue, evaluation, run, figures)
    explained = {hypothesis.tap for hypothesis in found}
    left = [fault for fault in faults if fault.tap not in explained]
    found += unexplained(left, modules, sides, replay, skipped)

    lines = _lines_of_glue(faults, replay, modules.calls.locate, skipped)
    has_repeats = any(Tap.parse(fault.tap).step > 1 for fault in faults)
    return [
        _completed(hypothesis, fault, modules, lines, has_repeats)
        for fault in faults
        for hypothesis in found
        if hypothesis.tap == fault.tap
    ]


def _audit_rows(
    audit: Audit, differences: list[WeightDifference], faults: list[Local], sides: Sides
) -> list[AuditRow]:
    untapped = {point.tap: point.untapped for point in sides.alignment.points}
    faulty = [site for f in faults if not f.glue for site in (f.site, *untapped.get(f.tap, ()))]
    return [
        AuditRow(
            weight=difference.weight,
            difference=difference.does_to("it"),
            unused=not audit.is_used(difference.weight),
            at_fault=any(is_within(difference.weight, site) for site in faulty),
        )
        for difference in differences
    ]


def _explain_glue(
    faults: list[Local], evaluation: Evaluation, run: FaultyRun, figures: Figures
) -> list[Hypothesis]:
    found: list[Hypothesis] = []
    sides, modules = evaluation.sides, evaluation.replay.runner.structure.modules
    for site in dict.fromkeys(fault.site for fault in faults):
        own = [fault for fault in faults if fault.site == site]
        probes = set.intersection(*(run.probes_by_tap[fault.tap] for fault in own))
        with run.skipped.if_it_raises("the causes in wiring", site):
            found += explain_sums(own, sides, probes, figures)
            for fault in (fault for fault in own if fault.role == "in"):
                found += explain_sequence(fault, sides, modules, probes, figures)
    # Where both explain a tap, the sequence tells more than a formula does.
    return list({hypothesis.tap: hypothesis for hypothesis in found}.values())


def _lines_of_glue(
    faults: list[Local], replay: Replay, locate: Locate, skipped: Skipped
) -> dict[str, Source | None]:
    """Give a site the reference's line for its first faulty value that no module computes."""
    sites = {fault.tap: fault.site for fault in faults if fault.glue or fault.tap == LOGITS}
    lines: dict[str, Source | None] = {}
    if sites:
        ids = min((probe.ids for probe in replay.probes), key=len)
        with skipped.if_it_raises("the reference's line", next(iter(sites.values()))):
            lines = glue_lines(replay.runner, ids, sites, locate)
    return {sites[tap]: line for tap, line in reversed(lines.items())}


def _completed(
    found: Hypothesis,
    fault: Local,
    modules: FaultyModules,
    lines: Mapping[str, Source | None],
    has_repeats: bool,
) -> Hypothesis:
    """Add what holds of the fault, however its hypothesis was found."""
    site, callers = found.sites[0], modules.calls.callers
    call = next((line for module, line in callers.items() if is_within(site, module)), None)
    seen = list(found.observations)
    added: dict[str, object] = {
        "reference_source": found.reference_source or lines.get(site) or call,
        "observations": seen,
    }
    is_of_weights = isinstance(found.claim, KnownMistake) and bool(found.claim.weights)
    if not found.reference_source and not is_of_weights:
        formulas = formulas_at(lines.get(site)) or modules.code_of(site)
        seen.append(ReferenceCode(site=site, formulas=formulas))
    # A mistake in a module with no tap can pass for one in the next. Only weights tell.
    untapped = tuple(modules.untapped_before(fault))
    if untapped and isinstance(found.claim, KnownMistake) and not is_of_weights:
        added["doubts"] = [*found.doubts, Doubt(reason=Reason.UNTAPPED, about=untapped)]
    if has_repeats:
        seen.append(RepeatedCalls())
    if fault.figure and not found.figures:
        added["figures"] = [fault.figure]
    return found.model_copy(update=added)
