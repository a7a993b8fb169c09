"""Lists the aspects of a run, and gathers what its checks say of each."""

from collections.abc import Iterator, Mapping
from typing import get_args

from maxparity.records.coverage import AFTER_A_FAULT, WITH_NO_CHECK, Aspect, Reach
from maxparity.records.plan import Plan
from maxparity.records.results import Preflight
from maxparity.records.verdict import CheckName
from maxparity.verdict.graph_checks import extent, sites_agree
from maxparity.verdict.result import Result
from maxparity.verdict.run_results import Evidence

_OF_EVERY_MODEL: set[Aspect] = {"layers", "weights", "long_context", "decoding", "batches"}
_OF_MAX: set[Aspect] = {"tokenizer", "compiled", "server"}


def aspects_of(plan: Plan, preflight: Preflight) -> list[Aspect]:
    """The list is known before anything is measured, so no check can leave one out."""
    found = _OF_EVERY_MODEL.union(preflight.aspects)
    if plan.candidate.backend == "max":
        found |= _OF_MAX
    if preflight.unimported:
        found.add("kernels")
    return [aspect for aspect in get_args(Aspect) if aspect in found]


def aspect_of(check: CheckName, plan: Plan) -> Aspect:
    """Name the aspect that a check speaks of, unless its result names another."""
    own: dict[CheckName, Aspect] = {
        "traced_graph": "layers",
        "compiled_graph": "compiled" if plan.candidate.backend == "max" else "layers",
        "decoding": "decoding",
        "tokenizer": "tokenizer",
        "server": "server",
    }
    return own[check]


def reached_by(evidence: Evidence, results: Mapping[CheckName, Result]) -> list[Reach]:
    rows = [*_of_dumps(evidence), *(row for own in evidence.servings for row in own.reached)]
    rows += _out_of_reach(evidence.preflight)
    for check, result in results.items():
        aspect = result.aspect or aspect_of(check, evidence.plan)
        states = {row.state for row in rows if row.aspect == aspect}
        if result.state == "failed" and "failed" not in states:
            rows.append(Reach(aspect=aspect, state="failed", detail=result.reason))
        elif result.state == "skipped" and result.is_needed and "unreached" not in states:
            rows.append(Reach(aspect=aspect, state="unreached", detail=result.reason))
        elif result.state == "passed" and aspect in _OF_MAX and not states:
            rows.append(Reach(aspect=aspect, state="passed", detail="It agrees on every probe."))
    if any(result.state == "failed" or result.is_unsure for result in results.values()):
        silent = set(aspects_of(evidence.plan, evidence.preflight)) - {row.aspect for row in rows}
        rows += [Reach(aspect=a, state="unreached", detail=AFTER_A_FAULT) for a in sorted(silent)]
    return rows


def _of_dumps(evidence: Evidence) -> Iterator[Reach]:
    """With two dumps, what one could not reach is left to the other."""
    if evidence.plan.candidate.unemulated:
        return
    dumps = [layers for layers in (evidence.traced, evidence.running) if layers]
    agreeing = [layers for layers in dumps if sites_agree(evidence, layers)]
    for layers in agreeing[:1]:
        yield Reach(aspect="layers", state="passed", detail=f"They are {extent(evidence, layers)}.")
    for layers in agreeing[:1] or dumps:
        yield from (row for row in layers.comparison.reached if row.state != "failed")
    for layers in dumps:
        yield from (row for row in layers.comparison.reached if row.state == "failed")


def _out_of_reach(preflight: Preflight) -> Iterator[Reach]:
    for aspect in preflight.aspects:
        yield Reach(aspect=aspect, state="unreached", detail=WITH_NO_CHECK[aspect])
    if preflight.unimported:
        detail = (
            f"MAX cannot import its own kernels for {', '.join(preflight.unimported)}, so it could "
            "not verify those ops, and it will not compile them."
        )
        yield Reach(aspect="kernels", state="unreached", detail=detail)
