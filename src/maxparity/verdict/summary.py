"""The sentences that sum a decision up."""

from collections.abc import Mapping

from maxparity.records.coverage import AFTER_A_FAULT, NEED_A_COMPILE, WITH_NO_CHECK, Reach
from maxparity.records.sites import name_sites
from maxparity.records.verdict import CheckName
from maxparity.verdict.decision import Decision
from maxparity.verdict.graph_checks import extent
from maxparity.verdict.result import Result
from maxparity.verdict.run_results import Evidence

_COMPILED = {"compiled": "the compiled model", "server": "the server"}


def summary_of(
    evidence: Evidence, results: Mapping[CheckName, Result], decided: Decision, miniature: str
) -> str:
    """`miniature` is the command that checks the same port on a miniature."""
    failures = [result for result in results.values() if result.state == "failed"]
    if failures:
        sentences = [next(own.reason for own in failures if own.verdict == decided.verdict)]
    else:
        sentences = [_with_no_fault(evidence, results, decided)]
    if waived := [row.aspect for row in decided.coverage if row.state == "waived"]:
        sentences.append(f"Waived: {', '.join(waived)}.")
    if part := evidence.plan.candidate.model.part:
        sentences.append(f"This run took {part}, so {rest_of_model(evidence)} were not checked.")
    elif (equal := evidence.health.equal_weights) and not failures:
        names = name_sites(name for group in equal for name in group)
        sentences.append(
            f"The checkpoint cannot tell apart {names}, as some hold the same values, so a port "
            f"that mixes them up would pass too. A miniature can: {miniature}"
        )
    return " ".join(sentences)


def rest_of_model(evidence: Evidence) -> str:
    return "the real weights" if evidence.plan.config["miniature"] else "the later layers"


def _with_no_fault(
    evidence: Evidence, results: Mapping[CheckName, Result], decided: Decision
) -> str:
    gaps = [row for row in decided.coverage if row.state == "unreached"]
    is_unsure = results["compiled_graph"].is_unsure or results["server"].is_unsure
    if not decided.gates["check_graph"] or is_unsure or evidence.shown is None:
        return _not_reached(evidence, gaps, is_unsure)
    agreement = extent(evidence, evidence.shown)
    if not gaps:
        passed = [subcheck.name for subcheck in evidence.subchecks if subcheck.state == "passed"]
        kinds = "decode" if evidence.generates else "embedding"
        if "max serve" in passed:
            kinds += " and max serve"
        return f"The candidate is {agreement}, and passes {len(passed)} {kinds} checks."
    if evidence.plan.can_compile or results["traced_graph"].state != "passed":
        return _not_reached(evidence, gaps, is_unsure=True)
    remaining = " and ".join(_COMPILED[row.aspect] for row in gaps)
    return f"The graph is right: it is {agreement}. Still to check: {remaining}. {gaps[0].detail}"


def _not_reached(evidence: Evidence, gaps: list[Reach], is_unsure: bool) -> str:
    """Lead with the gaps that have a reason of their own, and are not just a compile away."""
    own = [row for row in gaps if row.detail != AFTER_A_FAULT] or gaps
    if not is_unsure:
        own = [row for row in own if row.aspect not in NEED_A_COMPILE] or own
    sentences = [f"Not reached: {', '.join(row.aspect for row in own)}."]
    sentences += dict.fromkeys(row.detail for row in own)
    if hopeless := [row.aspect for row in own if row.aspect in WITH_NO_CHECK]:
        waive = ",".join([*evidence.plan.waived, *hopeless])
        sentences.append(f"To accept that, set waive={waive}.")
    if evidence.shown and "layers" not in {row.aspect for row in gaps}:
        sentences.append(f"On text, the candidate is {extent(evidence, evidence.shown)}.")
    return " ".join(sentences)
