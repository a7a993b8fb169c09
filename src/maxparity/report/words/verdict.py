"""Words a decision as the contents of verdict.json."""

from maxparity.records.coverage import WITH_NO_CHECK, CoverageRow
from maxparity.records.evidence.checks import OfLayers
from maxparity.records.evidence.coverage import Reach
from maxparity.records.sites import name_sites
from maxparity.records.verdict import Finding, NotChecked, Verdict
from maxparity.report.words.caveats import notes_of, other_gaps, sites_left_out
from maxparity.report.words.findings import finding_of
from maxparity.report.words.remarks import sentence
from maxparity.report.words.serving import rows
from maxparity.verdict.decide import Decision, Standing
from maxparity.verdict.layers import extent
from maxparity.verdict.run_results import RunResults

MOST_REASONS = 3  # in the detail of a row
MOST_FINDINGS = 4  # in the summary
_BROKEN = ("reference_broken", "comparator_broken")
_COMPILED = {"compiled": "the compiled model", "server": "the server"}
_SERVING = {"decoding": "decoding", "tokenizer": "the tokenizer", "server": "the server"}


def verdict_of(run: RunResults, decision: Decision, miniature: str) -> Verdict:
    """`miniature` is the command that checks the same port on a miniature."""
    subject = "MAX" if run.plan.candidate.backend == "max" else "The candidate"
    decisive = [finding_of(conclusion, subject) for conclusion in decision.decisive]
    findings = decisive + [finding_of(conclusion, subject) for conclusion in decision.others]
    verdict = Verdict(
        verdict=decision.verdict,
        summary="",
        checked={
            check: own.state if own.state in ("passed", "failed") else "skipped"
            for check, own in decision.checks.items()
        },
        coverage=[
            CoverageRow(aspect=aspect, state=own.state, detail=_why(own), waits_for=own.waits_for)
            for aspect, own in decision.coverage.items()
        ],
        subchecks=rows(*run.servings),
        gates=decision.gates,
        findings=findings,
        not_checked=_not_checked(run, decision),
        notes=notes_of(run, findings),
    )
    if decision.failure is None:
        said = [_with_no_fault(run, verdict), *_bounds(run, verdict, miniature)]
    elif decision.verdict in _BROKEN:
        what = sentence(decision.failure.why).removesuffix(".")
        said = [f"{what}, so nothing is concluded about the candidate."]
    else:
        said = [_with_a_fault(run, decision.failure, decisive), *_bounds(run, verdict, None)]
    return verdict.model_copy(update={"summary": " ".join(said)})


def _why(standing: Standing) -> str:
    return " ".join(list(dict.fromkeys(map(sentence, standing.reasons)))[:MOST_REASONS])


def _not_checked(run: RunResults, decision: Decision) -> list[NotChecked]:
    gaps, left_out = dict[str, str](), ("unreached", "waived")
    if decision.failure and decision.verdict in _BROKEN:
        gaps["the candidate"] = sentence(decision.failure.why)
    if part := run.plan.candidate.model.part:
        key = "miniature" if run.plan.config["miniature"] else "layers"
        gaps[_rest(run)] = f"This run took {part}. Without '{key}', the whole model is checked."
    if run.comparison and run.is_judged:
        gaps.update(sites_left_out(run.comparison))
    gaps |= {check: _why(own) for check, own in decision.checks.items() if own.state in left_out}
    for aspect, own in decision.coverage.items():
        check = {"layers": "traced_graph", "compiled": "compiled_graph"}.get(aspect, aspect)
        if own.state in left_out and gaps.get(check) != _why(own):
            gaps[aspect] = _why(own)
    gaps.update(other_gaps(run))
    return [NotChecked(check=check, reason=reason) for check, reason in gaps.items()]


def _rest(run: RunResults) -> str:
    return "the real weights" if run.plan.config["miniature"] else "the later layers"


def _with_a_fault(run: RunResults, failure: Reach, findings: list[Finding]) -> str:
    if failure.why.kind == OfLayers.LAYERS_DIFFER and findings:
        named = [_named(finding) for finding in findings[:MOST_FINDINGS]]
        if rest := len(findings) - len(named):
            named.append(f"and {rest} more")
        return f"The candidate differs from the reference at {'; '.join(named)}."
    if failure.check not in _SERVING or failure.why.kind == OfLayers.TWO_RESULTS:
        return sentence(failure.why)
    what = _SERVING[failure.check]
    if failure.check == "decoding" and not run.generates:
        what = "the embedding"
    causes = ", ".join(finding.cause for finding in findings)
    whose = "; the fault is MAX's" if {finding.owner for finding in findings} == {"max"} else ""
    return f"The layers are not at fault, and {what} differs from the reference: {causes}{whose}."


def _named(finding: Finding) -> str:
    sites = name_sites(finding.sites)
    return sites if finding.cause == "unknown" else f"{sites} ({finding.cause}, {finding.status})"


def _with_no_fault(run: RunResults, verdict: Verdict) -> str:
    gaps = [row for row in verdict.coverage if row.state == "unreached"]
    agreement = sentence(extent(run, run.shown)) if run.shown else ""
    if verdict.gates["check_graph"] and not gaps:
        passed = sum(row.state == "passed" for row in verdict.subchecks)
        kinds = "decode" if run.generates else "embedding"
        if verdict.checked["server"] == "passed":
            kinds += " and max serve"
        return f"The candidate is {agreement}, and passes {passed} {kinds} checks."
    if verdict.has_right_graph:
        rest = " and ".join(_COMPILED[row.aspect] for row in gaps)
        return f"The graph is right: it is {agreement}. Still to check: {rest}. {gaps[0].detail}"
    failed = [row for row in verdict.coverage if row.state == "failed"]
    leading = verdict.blocking or failed or gaps
    said = [f"Not reached: {', '.join(row.aspect for row in leading)}."]
    said += dict.fromkeys(row.detail for row in leading)
    if hopeless := [row.aspect for row in leading if row.aspect in WITH_NO_CHECK]:
        said.append(f"To accept that, set waive={','.join([*run.plan.waived, *hopeless])}.")
    if agreement and "layers" not in {row.aspect for row in gaps}:
        said.append(f"On text, the candidate is {agreement}.")
    return " ".join(said)


def _bounds(run: RunResults, verdict: Verdict, miniature: str | None) -> list[str]:
    """Say what the verdict does not speak of."""
    said = []
    if waived := [row.aspect for row in verdict.coverage if row.state == "waived"]:
        said.append(f"Waived: {', '.join(waived)}.")
    if part := run.plan.candidate.model.part:
        said.append(f"This run took {part}, so {_rest(run)} were not checked.")
    elif miniature and (equal := run.health.equal_weights):
        names = name_sites(name for group in equal for name in group)
        said.append(
            f"The checkpoint cannot tell apart {names}, as some hold the same values, so a port "
            f"that mixes them up would pass too. A miniature can: {miniature}"
        )
    return said
